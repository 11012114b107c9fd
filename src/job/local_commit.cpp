#include "job/local_commit.hpp"

#include <numeric>

#include "base/hash.hpp"
#include "store/folder/verify.hpp"

namespace shardkeep {
namespace {

/// Collective. Each block comes from a rank that sees a slot with it, or else from what the source
/// is stacked on.
SavePlan plan_from_slots(const SlotSource& source, Context& context, OpenRun& run) {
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
                                         .is_json = stored.is_json,
                                         .ranks = stored.ranks,
                                         .holding = stored.holding};
    if (plan.twins[tensor] >= 0) continue;
    for (std::int64_t block = 0; block < block_count(stored.bytes(), plan.block_bytes); ++block) {
      if (whole.holder_of({tensor, block}) == context.comm.rank())
        whole.mine.push_back({tensor, block});
    }
  }
  Transfer transfer = context.options.transfer;
  transfer.block_bytes = plan.block_bytes;
  plan.files = FileMap(plan.layouts, plan.twins, plan.block_bytes, context.comm.size(),
                       grain_of(run.folder().profile(), transfer));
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
Version commit_found(const Found& found, Context& context, OpenRun& run, SaveQueue& queue) {
  auto& source = dynamic_cast<SlotSource&>(*found.source);
  const auto unsaved = run.local()->unsaved_of(source);
  const auto checksums = context.comm.from_root("commit: read checksums", [&] {
    run.start_from(found);
    if (unsaved) run.writer()->stats().assign(unsaved->stats);
    std::vector<int> tensors(source.info().tensors.size());
    std::iota(tensors.begin(), tensors.end(), 0);
    return source.checksums(tensors);
  });
  SaveTask task{
      .captured = {.manifest = source.info(),
                   .due = {true, unsaved ? unsaved->due.snapshot : ""},
                   .plan = std::make_shared<SavePlan>(plan_from_slots(source, context, run)),
                   .carries_components = source.description().carries_components}};
  task.plan = task.captured.plan;
  task.captured.manifest.tensors.clear();
  task.captured.manifest.id = random_id();  // Another version may have the save's own.
  return queue.commit(std::move(task), tiles_of(source, checksums));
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

void free_slots(Context& context, OpenRun& run, SaveQueue& queue) {
  Comm& comm = context.comm;
  if (const auto damage =
          run.local()->has_current(comm) ? damage_of_current(comm, run) : std::nullopt) {
    context.log.warning("the current version is DAMAGED, and is written anew from its slots: {}",
                        damage->what());
    const auto commit = [&](const Found& found) { commit_found(found, context, run, queue); };
    if (!find_newest(comm, {.slots = run.local(), .check_slots = true}, commit, context.log)) {
      throw Error(ErrorKind::damaged,
                  damage->cause() + "; the slots are kept, since other hosts may have the rest",
                  damage->site());
    }
  }
  run.local()->free(comm);
}

std::optional<Version> commit_slots(Context& context, OpenRun& run, SaveQueue& queue) {
  Comm& comm = context.comm;
  const auto found = find_newest(
      comm, {.slots = run.local(), .check_slots = true}, [](const Found&) {}, context.log);
  if (!found || (!run.local()->unsaved_of(*found->source) && !damage_of_current(comm, run)))
    return std::nullopt;
  const Version version = commit_found(*found, context, run, queue);
  run.local()->free(comm);
  return version;
}

}  // namespace shardkeep
