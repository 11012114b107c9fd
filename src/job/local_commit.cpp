#include <numeric>

#include <shardkeep/local.hpp>

#include "job/committer.hpp"

namespace shardkeep {
namespace {

/// Each block goes to a rank that sees a slot with it, and each rank fills its rounds in turn.
SavePlan plan_from_slots(const SlotSource& source, const Comm& comm, const Scratch& scratch) {
  const Description& description = source.description();
  SavePlan plan{.layouts = {},
                .block_bytes = source.info().block_bytes,
                .twins = description.twins,
                .components = {description.components.begin(), description.components.end()},
                .rounds = {}};
  const auto blocks_per_round =
      std::min(max_blocks_per_round,
               scratch.round_bytes(Direction::save, plan.block_bytes) / plan.block_bytes);
  int component = -1;
  std::size_t first_round = 0;
  std::vector<std::int64_t> owned;  // By each rank, of this component.
  for (int tensor = 0; tensor < std::ssize(source.info().tensors); ++tensor) {
    const TensorInfo& stored = source.info().tensors[tensor];
    if (tensor == 0 || stored.key.component != plan.layouts.back().facts.key.component) {
      ++component;
      first_round = plan.rounds.size();
      owned.assign(comm.size(), 0);
    }
    plan.layouts.emplace_back().facts = {.key = stored.key,
                                         .dtype = stored.dtype,
                                         .shape = stored.shape,
                                         .own_name = description.own_names[tensor],
                                         .tied_to = {},
                                         .is_json = stored.is_json};
    if (plan.twins[tensor] >= 0) continue;
    for (std::int64_t at = 0; at < stored.bytes(); at += plan.block_bytes) {
      const int owner = source.reader_of(tensor, at);
      const std::size_t round = first_round + owned[owner]++ / blocks_per_round;
      if (round == plan.rounds.size()) plan.rounds.push_back({{}, {}, component});
      if (owner != comm.rank()) continue;
      plan.rounds[round].owned.push_back(
          {tensor, {at, std::min(at + plan.block_bytes, stored.bytes())}, 0, {}, {}});
    }
  }
  return with_whole_blocks(std::move(plan), comm.rank());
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
  SaveOrder order{
      .manifest = source.info(),
      .plan = std::make_shared<SavePlan>(plan_from_slots(source, context.comm, context.scratch)),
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
