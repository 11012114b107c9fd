#include <numeric>

#include <shardkeep/local.hpp>

#include "job/committer.hpp"

namespace shardkeep {
namespace {

/// Collective. Each block comes from a rank that sees a slot with it.
SavePlan plan_from_slots(const SlotSource& source, Context& context, const OpenRun& run) {
  const Description& description = source.description();
  SavePlan plan{.layouts = {},
                .block_bytes = source.info().block_bytes,
                .twins = description.twins,
                .components = {description.components.begin(), description.components.end()},
                .files = {},
                .rounds = {}};
  WholeBlocks whole{{}, [&, block_bytes = plan.block_bytes](BlockId block) {
                      return source.reader_of(block.tensor, block.block * block_bytes);
                    }};
  for (int tensor = 0; tensor < std::ssize(source.info().tensors); ++tensor) {
    const TensorInfo& stored = source.info().tensors[tensor];
    plan.layouts.emplace_back().facts = {.key = stored.key,
                                         .dtype = stored.dtype,
                                         .shape = stored.shape,
                                         .own_name = description.own_names[tensor],
                                         .tied_to = {},
                                         .is_json = stored.is_json};
    if (plan.twins[tensor] >= 0) continue;
    for (std::int64_t block = 0; block < block_count(stored.bytes(), plan.block_bytes); ++block) {
      if (whole.holder_of({tensor, block}) == context.comm.rank())
        whole.mine.push_back({tensor, block});
    }
  }
  plan.files = FileMap(plan.layouts, plan.twins, plan.block_bytes, context.comm.size(),
                       grain_of(run.profile(), context.options.transfer));
  return with_whole_blocks(context.comm, std::move(plan), whole, context.scratch);
}

/// Their pieces are read in whole blocks, which are checked. `checksums` must outlive them.
LocalTiles tiles_of(SlotSource& source, const std::vector<Checksums>& checksums) {
  std::vector<std::shared_ptr<Piece>> pieces;
  for (int tensor = 0; tensor < std::ssize(source.info().tensors); ++tensor) {
    const auto read = [&, tensor](std::int64_t at, std::span<std::byte> out) {
      BlockReader(source, {{tensor, {at, at + std::ssize(out)}, checksums[tensor]}}).read_next(out);
    };
    const TensorInfo& stored = source.info().tensors[tensor];
    pieces.push_back(streamed_tensor(stored.dtype, stored.shape, read).bytes);
  }
  return LocalTiles(pieces);
}

}  // namespace

Version commit_local(MPI_Comm comm, const std::filesystem::path& dir,
                     const std::filesystem::path& run, const Transfer& transfer) {
  Context context(comm, run, {.transfer = transfer, .local = {.dir = dir}});
  context.comm.on_root("open", [&] {
    if (!context.has_local_tier) fail(ErrorKind::misuse, "the local folder's name is empty");
    if (!fs::exists(Catalog(run).paths().history()))
      fail_at(run, ErrorKind::absent, "there is no run here");
  });
  OpenRun open(context, run);
  LocalSaves saves(context, open);
  const auto found = saves.use_newest(true, [](const auto&) {});
  if (!found || !found->unsaved) {
    fail_at(run, ErrorKind::absent,
            "these ranks see no whole local save that is newer than the current version");
  }
  SlotSource& source = *found->source;
  const Description& description = source.description();
  context.options.transfer.block_bytes = source.info().block_bytes;
  context.options.carry_components = description.carries_components;

  const auto checksums = context.comm.from_root("commit: read checksums", [&] {
    open.writer()->stats().assign(found->unsaved->stats);
    std::vector<int> tensors(source.info().tensors.size());
    std::iota(tensors.begin(), tensors.end(), 0);
    return source.checksums(tensors);
  });
  SaveOrder order{.manifest = source.info(),
                  .plan = std::make_shared<SavePlan>(plan_from_slots(source, context, open)),
                  .tiles = tiles_of(source, checksums)};
  order.manifest.tensors.clear();
  order.manifest.id.clear();  // A version that was never committed may have it.
  order.manifest.snapshot = found->unsaved->due.snapshot;
  SaveOperation save(std::move(order));
  LocalWriter local(context, open, saves);
  Committer committer(context, open, local);
  committer.commit(save);
  saves.tier()->free();
  context.comm.on_root("close: release", [&] { open.release(); });
  return save.version();
}

}  // namespace shardkeep
