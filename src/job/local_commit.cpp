#include "job/local_commit.hpp"

#include <numeric>

#include <shardkeep/local.hpp>

#include "job/search.hpp"
#include "store/folder/verify.hpp"

namespace shardkeep {
namespace {

/// Collective. Each block comes from a rank that sees a slot with it, or else from what the source
/// is stacked on.
SavePlan plan_from_slots(const SlotSource& source, Context& context, const OpenRun& run) {
  const Description& description = source.description();
  SavePlan plan{.layouts = {},
                .block_bytes = source.info().block_bytes,
                .twins = description.twins,
                .components = {description.components.begin(), description.components.end()},
                .files = {},
                .rounds = {}};
  WholeBlocks whole{{}, [&, block_bytes = plan.block_bytes](BlockId block) {
                      return std::max(0, source.reader_of(block.tensor, block.block * block_bytes));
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

/// Collective. Writes all of a local save as the next version.
Version commit_found(const LocalSaves::Found& found, Context& context, OpenRun& run,
                     LocalSaves& saves, Committer& committer) {
  SlotSource& source = *found.source;
  const auto checksums = context.comm.from_root("commit: read checksums", [&] {
    if (found.unsaved) run.writer()->stats().assign(saves.stats()->expand(found.unsaved->stats));
    std::vector<int> tensors(source.info().tensors.size());
    std::iota(tensors.begin(), tensors.end(), 0);
    return source.checksums(tensors);
  });
  Options& options = context.options;
  auto chosen =
      std::tie(options.transfer.block_bytes, options.carry_components, options.incremental.enabled);
  const std::tuple<std::int64_t, bool, bool> given = chosen;
  chosen = std::tuple(source.info().block_bytes, source.description().carries_components, false);
  Version version = 0;
  FirstError outcome;
  outcome.attempt([&] {
    SaveOrder order{.manifest = source.info(),
                    .plan = std::make_shared<SavePlan>(plan_from_slots(source, context, run)),
                    .tiles = tiles_of(source, checksums)};
    order.manifest.tensors.clear();
    order.manifest.id.clear();  // Another version may have it.
    if (found.unsaved) order.manifest.snapshot = found.unsaved->due.snapshot;
    SaveOperation save(std::move(order));
    committer.commit(save);
    version = save.version();
  });
  chosen = given;
  if (outcome.get()) throw Error(*outcome.get());
  return version;
}

/// Collective. What is wrong with the current version, if anything.
std::optional<Error> damage_of_current(Comm& comm, const OpenRun& run) {
  try {
    const auto current = share_version(comm, "verify the current version", [&] {
      return std::optional(run.writer()->catalog().locate({}));
    });
    comm.run_phase("verify the current version",
                   [&] { require_stored_whole(*current, {comm.rank(), comm.size()}); });
    return std::nullopt;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged && error.kind() != ErrorKind::absent) throw;
    return error;
  }
}

}  // namespace

void free_slots(Context& context, OpenRun& run, LocalSaves& saves, Committer& committer) {
  if (const auto damage =
          saves.has_current() ? damage_of_current(context.comm, run) : std::nullopt) {
    context.log.warning("the current version is DAMAGED, and is written anew from its slots: {}",
                        damage->what());
    const auto commit = [&](const LocalSaves::Found& found) {
      commit_found(found, context, run, saves, committer);
    };
    if (!saves.use_newest(true, commit)) {
      throw Error(ErrorKind::damaged,
                  damage->cause() + "; the slots are kept, since other hosts may have the rest",
                  damage->site());
    }
  }
  saves.free();
}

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
  if (!found || (!found->unsaved && !damage_of_current(context.comm, open))) {
    fail_at(run, ErrorKind::absent,
            "these ranks see no whole local save that is newer than the current version");
  }
  LocalWriter local(context, open, saves);
  Committer committer(context, open, local);
  const Version version = commit_found(*found, context, open, saves, committer);
  saves.free();
  context.comm.on_root("close: release", [&] { open.release(); });
  return version;
}

}  // namespace shardkeep
