#include "job/save_path.hpp"

#include "base/text.hpp"
#include "engine/write.hpp"
#include "policy/launcher.hpp"

namespace shardkeep {
namespace {

/// Where a destination's blocks come from.
struct Feed {
  std::shared_ptr<const SavePlan> plan;
  std::optional<LocalTiles> committed{};  ///< If not from the save's staging.

  [[nodiscard]] const LocalTiles& tiles(const Save& save) const {
    return committed ? *committed : save.staging.tiles();
  }
};

/// Collective. What one destination has committed is what the next one writes.
Feed feed_from(Destination& to, const std::shared_ptr<const SavePlan>& plan,
               const std::vector<BlockSink::Block>& blocks) {
  LocalTiles tiles(std::vector<std::shared_ptr<Piece>>(plan->layouts.size()));
  WholeBlocks whole;
  for (const auto& [tensor, offset, bytes, checksum] : blocks) {
    tiles.redirect({tensor, {}, {offset, offset + std::ssize(bytes)}},
                   const_cast<std::byte*>(bytes.data()));  // A save only reads.
    whole.mine.push_back({tensor, offset / plan->block_bytes});
  }
  if (to.onward.first != plan) {
    BlockHolders holders(plan->layouts, Direction::save, to.comm.size(), plan->block_bytes);
    whole.holder_of = [&](BlockId block) { return holders.choose(block).rank; };
    to.onward = {plan,
                 std::make_shared<SavePlan>(with_whole_blocks(to.comm, *plan, whole, to.scratch))};
  }
  return {to.onward.second, std::move(tiles)};
}

/// Collective.
Committed write_to(Destination& to, SaveTask& task, const Feed& feed, Save& save) {
  std::vector<std::unique_ptr<Transaction>> transactions;
  for (Tier* tier : to.tiers) {
    Transaction& transaction = *transactions.emplace_back(tier->begin(to.comm, task.captured));
    const bool is_last = tier == to.tiers.back();
    if (is_last && &to == task.route.back()) task.laid_out.set_value();
    write_blocks(to.comm, *feed.plan, feed.tiles(save), to.scratch, transaction, [&](int rounds) {
      if (is_last) save.staging.note_rounds_done(rounds);
    });
  }
  if (save.staging.is_captured() && !feed.committed)
    to.comm.run_phase("save: fence", [&] { save.staging.require_fence(); });
  stop_if_orphaned();
  Committed committed;
  for (const auto& transaction : transactions) committed = transaction->commit(save.cost());
  return committed;
}

/// Collective.
void call_hooks(const Hooks& hooks, Comm& comm, const Saved& saved) {
  comm.run_phase("save: hook", [&] {
    if (hooks.on_commit && saved.version > 0) hooks.on_commit(saved.version, saved.step);
    if (hooks.on_saved) hooks.on_saved(saved);
  });
}

/// Collective.
void follow_commit(const Context& context, OpenRun& run, Comm& comm, SaveTask& task, Save& save) {
  const Saved saved = save.share_cost(comm, task.captured.manifest.step);
  const auto [stall_seconds, seconds, bytes] = saved.cost;
  context.log.info("saved step {} as version {} in {:.2f} s: {} at {}, with a stall of {:.3f} s",
                   saved.step, saved.version, seconds, size_text(bytes), rate_text(bytes, seconds),
                   stall_seconds);
  if (save.due.snapshot.empty())
    run.announce();  // Or the bucket would get it without its snapshot.
  FirstError adoption;
  if (HeldComponents lazy = std::move(task.lazy); !lazy.members().empty()) {
    adoption.attempt(
        [&] { lazy.adopt(comm, run.folder().current_version(comm), {.just_saved = true}); });
  }
  call_hooks(context.options.hooks, comm, saved);
  comm.on_root("save: snapshot", [&] {
    if (run.writer()->make_due_snapshots()) run.announce();
  });
  if (adoption.get()) throw Error(*adoption.get());
  run.prune(comm);
}

}  // namespace

void run_save(Context& context, OpenRun& run, SaveTask task, Save& save) {
  if (task.route.empty()) return;
  Comm& first = task.route.front()->comm;
  const double timeout_seconds = context.options.transfer.timeout_seconds;
  if (save.staging.is_captured())
    first.run_phase("save: capture", [&] { save.staging.finish_capture(timeout_seconds); });
  stop_if_orphaned();
  Feed feed{task.plan};
  task.captured.manifest.values.merge(gather_values(first, std::move(task.values)));
  task.captured.digests = [&](Comm& comm) {
    return digests_of(comm, *feed.plan, feed.tiles(save), context.scratch);
  };

  Comm& last = task.route.back()->comm;
  Committed committed;
  try {
    for (Destination* to : task.route) {
      if (to != task.route.front()) feed = feed_from(*to, feed.plan, committed.blocks);
      committed = write_to(*to, task, feed, save);
      save.note_commit(committed);
    }
    if (committed.version > 0) {
      follow_commit(context, run, last, task, save);
    } else if (committed.is_whole) {
      call_hooks(context.options.hooks, last, save.share_cost(last, task.captured.manifest.step));
    }
  } catch (const Error& error) {
    if (!save.due.now) throw;
    if (committed.version > 0) run.folder().distrust_files();
    run.folder().require_ours(last, "save");  // That is the cause, whatever it has made fail.
    if (committed.version == 0) throw;
    run.announce();
    throw Error(error.kind(),
                fmt::format("{}; version {} itself is committed", error.cause(), committed.version),
                error.site());
  }
}

}  // namespace shardkeep
