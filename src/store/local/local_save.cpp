#include "store/local/local_tier.hpp"

namespace shardkeep {

/// The blocks go into the reserved slots, and the commit seals those and their copies.
class LocalTier::NewSave final : public SlotSink {
 public:
  NewSave(LocalTier& tier, Comm& comm, const Captured& save, Description description)
      : SlotSink(comm, *tier.reserved_, tier.plan_.append_offset, std::move(description)),
        tier_(tier),
        comm_(comm),
        save_(save) {}

  Committed commit(const SaveCost& so_far) override {
    const Stopwatch stopwatch;
    const LocalLabel label = comm_.from_root("local save: label", [&] { return add_history(); });
    if (save_.due.now) tier_.pending_ = {label, save_.due.snapshot, description().stats};
    try {
      seal(label);
    } catch (const Error& error) {
      tier_.give_up(error.what());  // The blocks are all there, and can still become a version.
      return {.is_whole = false, .blocks = blocks()};
    }
    tier_.slots_.note_sealed(label.id);
    const auto news =
        fmt::format("step {} is a local save after {:.2f} s, with a stall of {:.3f} s", label.step,
                    so_far.seconds + stopwatch.seconds(), so_far.stall_seconds);
    if (std::exchange(tier_.has_sealed_, true)) {
      tier_.log_.debug("{}", news);
    } else {
      tier_.log_.info("{}; the next ones are logged at the level debug", news);
    }
    std::int64_t bytes = 0;
    for (const TensorLayout& layout : save_.plan->layouts) bytes += layout.facts.bytes();
    return {.written_bytes = bytes, .blocks = blocks()};
  }

 private:
  /// For rank 0. Gives the description the stats since the last version, and names the save.
  LocalLabel add_history() {
    Description& own = description();
    const auto& pending = tier_.pending_;
    if (pending) {  // Another thread has the run's writer, and is making that version.
      own.due = {true, pending->snapshot, save_.due.waited_seconds};
      own.stats = pending->stats + tier_.stats_->shorten(save_.later_stats);
      own.pending_stats_bytes = std::ssize(pending->stats);
    } else {
      UnsavedStats& stats = tier_.folder_.writer()->stats();
      own.stats = tier_.stats_->shorten(stats.lines());
      if (!save_.due.now) stats.assign(own.stats);
    }
    return tier_.lineage_->next_label(save_.manifest, pending ? &pending->label : nullptr);
  }

  LocalTier& tier_;
  Comm& comm_;
  const Captured& save_;
};

LocalTier::LocalTier(Comm& comm, const Local& options, RunFolder& folder, const Log& log)
    : folder_(folder),
      log_(log),
      slots_(comm, options.dir, options.copies,
             comm.is_root() ? &folder.writer()->catalog() : nullptr, log),
      takes_saves_(options.every_steps > 0) {
  if (comm.is_root()) {
    lineage_.emplace(*folder.writer(), log);
    stats_.emplace(folder.writer()->lock(), log);
  }
  if (takes_saves_ && slots_.problem()) give_up(slots_.problem()->what());
  if (takes_saves_ && slots_.reach() <= options.copies) {
    log.info("local saves get {} of {} copies, for lack of hosts with folders of their own",
             slots_.reach() - 1, options.copies);
  }
}

void LocalTier::give_up(const std::string& why) {
  takes_saves_ = false;
  log_.warning("this job goes on without local saves: {}", why);
}

std::optional<StagingRoom> LocalTier::reserve(Comm& comm,
                                              const std::shared_ptr<const SavePlan>& plan) {
  // The first slot takes the place of other jobs' slots, which must not be a successor's.
  if (reserved_ == nullptr) folder_.require_ours(comm, "local save: reserve");
  if (planned_ != plan) plan_ = SlotPlan::of(*plan, comm.rank());
  planned_ = plan;
  try {
    reserved_ = &slots_.reserve(comm, plan_.bytes);
    return StagingRoom{reserved_->own.memory(), plan_.places, &reserved_->own.registration()};
  } catch (const Error& error) {
    give_up(error.what());
    slots_.prune();
    return std::nullopt;
  }
}

std::unique_ptr<Transaction> LocalTier::begin(Comm& comm, const Captured& save) {
  const SavePlan& plan = *save.plan;
  Description description{.manifest = save.manifest,
                          .components = {plan.components.begin(), plan.components.end()},
                          .carries_components = save.carries_components,
                          .due = save.due};
  description.list_tensors(plan.layouts, plan.twins);
  return std::make_unique<NewSave>(*this, comm, save, std::move(description));
}

void LocalTier::note_version_start() {
  if (stats_) stats_->start_file();
}

void LocalTier::tidy(bool after_commit) {
  pending_.reset();
  if (after_commit && stats_) stats_->remove_earlier_files();
  // Until a slot is reserved, no one has said which of an earlier job's saves to keep.
  if (takes_saves_ || (!after_commit && reserved_ == nullptr)) return;
  if (after_commit) slots_.keep({});
  slots_.prune();
}

void LocalTier::free(Comm& comm) {
  // A successor on these hosts has its slots in the same folders.
  folder_.require_ours(comm, "free the slots");
  note_version_start();
  if (stats_) stats_->remove_earlier_files();
  slots_.free();
}

}  // namespace shardkeep
