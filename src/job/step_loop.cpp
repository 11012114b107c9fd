#include "job/step_loop.hpp"

#include "base/hash.hpp"
#include "job/local_commit.hpp"
#include "policy/launcher.hpp"

namespace shardkeep {
namespace {

SaveSchedule::Time now() {
  static const Stopwatch since_start;
  static const UnsetClock unset;
  // Setting the clock back does not put off the job's end.
  return {since_start.seconds(), std::max(wall_seconds(), unset.seconds())};
}

}  // namespace

StepRules::StepRules(Context& context) : consensus(context.comm) {
  context.comm.run_phase("open", [&] {
    const Options& options = context.options;
    schedule.emplace(options.every, options.stop, context.batch_job.end_time_seconds,
                     consensus.delay(), now(), options.local.every_steps);
    triggers.emplace(options.stop, context.log);
  });
}

StepLoop::StepLoop(Context& context, StepRules& rules, OpenRun& run)
    : context_(context),
      consensus_(rules.consensus),
      schedule_(*rules.schedule),
      triggers_(*rules.triggers),
      run_(run),
      queue_(context, run),
      has_checkpoint_(run.had_saved()),
      may_save_(!run.had_saved() &&
                !(run.local() != nullptr && run.local()->has_any(context.comm))),
      late_score_(context, run.writer() != nullptr ? run.writer()->paths() : RunPaths({})) {}

void StepLoop::note_restore(const std::optional<Restored>& restored,
                            const std::optional<LocalTier::Unsaved>& unsaved) {
  may_save_ = true;
  pace_.start_step();
  if (!restored) return;
  point_.reset();
  if (run_.writer() != nullptr) run_.writer()->stats().clear();
  saved_step_ = restored->step;
  schedule_.start_after(restored->step, restored->epoch, now());
  drop_lines();
  queue_.note_restore(*restored);
  if (restored->origin != Origin::resumed) return;
  stats_.resume();
  late_score_.note_save(restored->step,
                        [version = unsaved ? 0 : restored->version] { return version; });
  if (!unsaved) return;
  point_ = {
      restored->step, restored->metrics, {restored->epoch, restored->extra}, false, ++points_};
  if (run_.writer() != nullptr) run_.writer()->stats().assign(unsaved->stats);
  schedule_.start_after_local_save(unsaved->due.waited_seconds, unsaved->due.now,
                                   unsaved->lacks_copies);
  schedule_.lose_save(unsaved->due.snapshot);
}

void StepLoop::note_switch() {
  has_checkpoint_ = true;
  late_score_.note_save(0, {});
  point_.reset();
  drop_lines();
}

bool StepLoop::has_checkpoint() const {
  Save* save = queue_.version_in_flight();
  return has_checkpoint_ ||
         (save != nullptr && save->waited_seconds && save->outcome().version > 0);
}

bool StepLoop::has_right_to_save() const {
  return may_save_ || context_.options.save_without_restore;
}

void StepLoop::require_right_to_save() const {
  if (!has_right_to_save()) {
    fail(ErrorKind::misuse,
         "the run has versions or local saves that this job has not restored from, or its restore "
         "failed; call restore, use another folder, or set save_without_restore");
  }
}

void StepLoop::enter_step(std::int64_t step, const Json& metrics, const Notes& notes,
                          Unread unread) {
  // A step may come twice, as when `save` follows `step`.
  if (!point_ || point_->step != step) {
    for (const auto& save : queue_.in_flight()) save->staging.note_next_step();
    point_ = {.step = step, .number = ++points_};
  }
  Point& point = *point_;
  point.saved = false;
  point.notes.epoch = schedule_.reach_epoch(notes.epoch);
  if (!context_.comm.is_root()) return;
  try {
    if (run_.local() != nullptr && has_right_to_save()) run_.local()->lineage()->go_on();
    add_line({step, notes.epoch, point.number, std::move(unread)}, metrics, notes.extra);
  } catch (...) {
    deferred_.keep_current();
  }
}

void StepLoop::add_line(Line line, const Json& metrics, const Json& extra) {
  Point unused;
  if (!line.unread && unread_.empty()) return take_line(line, metrics, extra, unused);
  // What cannot be stored is refused now, and not at some later save.
  at_site({.tensor = "extra"}, [&] { return encode(extra); });
  UnsavedStats().add(line.step, line.epoch, metrics);
  if (!line.unread) line.unread = [given = std::pair(metrics, extra)] { return given; };
  const bool is_awaited = line.point == 0 && late_score_.is_score(line.step, metrics);
  unread_.push_back(std::move(line));
  if (is_awaited) read_lines();
}

void StepLoop::take_line(const Line& line, const Json& metrics, const Json& extra, Point& earlier) {
  if (line.point == 0) {
    stats_.add(line.step, std::nullopt, metrics);
    return late_score_.note_logged(line.step, metrics);
  }
  Point& point = point_ && line.point == point_->number ? *point_ : earlier;
  if (point.number != line.point) point = {.number = line.point};
  if (!extra.is_null())
    point.notes.extra = at_site({.tensor = "extra"}, [&] { return decode(encode(extra)); });
  if (metrics.empty() || (!point.metrics.empty() && encode(point.metrics) == encode(metrics)))
    return;
  stats_.add(line.step, line.epoch, metrics);
  point.metrics.update(metrics);
}

void StepLoop::read_lines() {
  Point earlier;
  for (const Line& line : std::exchange(unread_, {})) {
    try {
      const auto [metrics, extra] = line.unread();
      take_line(line, metrics, extra, earlier);
    } catch (...) {
      deferred_.keep_current();
    }
  }
}

void StepLoop::drop_lines() {
  unread_.clear();
  stats_.clear();
}

Stepped StepLoop::step(const std::function<const State&()>& state, std::int64_t step,
                       const Json& metrics, const Notes& notes, Unread unread) {
  if (const Save* save = queue_.version_in_flight(); save != nullptr && save->waited_seconds)
    settle();  // The program has waited through its handle.
  pace_.end_step();
  late_score_.attach_if_committed();
  pace_.note_save(queue_.last_seconds());
  require_right_to_save();
  enter_step(step, metrics, notes, std::move(unread));
  if (run_.writer() != nullptr) deferred_.attempt([&] { run_.writer()->lock().heed_heartbeat(); });
  vote::Votes raised = triggers_.take(run_.writer());
  if (context_.comm.is_root()) {
    Save* save = queue_.version_in_flight();
    raised |= schedule_.read_clocks(now(), pace_, save != nullptr && !save->outcome().is_done);
  }
  if (deferred_.get() || queue_.has_unreported_error()) raised |= vote::failure;
  const std::array place{step, notes.epoch.value_or(-1)};
  const auto votes =
      consensus_.turn(raised, checksum(std::as_bytes(std::span(place))), vote::disagreement);

  auto action = schedule_.decide(step, votes);
  if (action == SaveSchedule::Action::report) {
    raise_background();
    raise_deferred("step", step_fingerprint(step, notes.epoch));
    if ((votes & vote::disagreement) != 0)
      fail(ErrorKind::misuse, "the ranks gave different steps or epochs to an earlier step");
    action = schedule_.decide(step, 0);  // Another call has thrown the error since the vote.
  }
  if (action == SaveSchedule::Action::none) return {};
  if (action == SaveSchedule::Action::stop) return stop(state());
  // A save would lack the notes that a rank has refused. It stays due.
  raise_deferred("step", step_fingerprint(step, point_->notes.epoch));
  if (action == SaveSchedule::Action::save_locally) return save_locally(state);
  raise_background();
  save_state(state(), context_.options.background.in_step, Cause::schedule);
  return {.saving = true};
}

Stepped StepLoop::save_locally(const std::function<const State&()>& state) {
  Comm& comm = context_.comm;
  if (comm.all(queue_.is_idle())) {
    raise_background();
  } else if (!comm.all(queue_.has_free_slot())) {
    if (!std::exchange(told_of_skipping_, true))
      context_.log.info("local saves are skipped while no slot is free, first at step {}",
                        point_->step);
    return {};
  }
  if (!run_.local()->takes_saves()) {
    schedule_.end_local_saves();
    return {};
  }
  const Walk walk = walk_of(state(), comm.rank());
  const auto save = start(walk, HeldComponents(comm, walk.lazy),
                          {.waited_seconds = schedule_.waited_seconds(now())},
                          context_.options.background.in_step);
  if (save->in_background) return {.saving_locally = true};
  save->wait();
  save->report_error();
  return {.saving_locally = save->outcome().is_stored};
}

Stepped StepLoop::stop(const State& state) {
  settle();
  save_state(state, false, Cause::schedule);
  free_slots_if_saved();
  // The save has answered all that is still on its way. Were that left for a later step, a command
  // just behind a signal would be lost, and the job requeued.
  Comm& comm = context_.comm;
  const vote::Votes late = triggers_.take_now(run_.writer()) | consensus_.take_pending();
  const Stepped stepped = schedule_.finish_stop(
      comm.broadcast(comm.reduce(late, [](vote::Votes& all, vote::Votes more) { all |= more; })));
  constexpr std::array why{"", "the job's end is near", "a signal came", "the program asked",
                           "`shardkeep stop` asked"};
  context_.log.info("stopping after step {}: {}", point_->step,
                    why.at(static_cast<int>(stepped.cause)));
  costs.tell(context_.log);
  raise_deferred("stop");  // The program is about to exit, and would never hear of it.
  return stepped;
}

std::shared_ptr<Save> StepLoop::save(const Walk& walk, bool background, std::int64_t step,
                                     const Json& metrics, const Notes& notes) {
  HeldComponents held(context_.comm, walk.lazy);  // From the call on, not from the last rank's.
  enter_step(step, metrics, notes);
  raise_deferred("save", step_fingerprint(step, notes.epoch));
  raise_background();
  return save_version(walk, std::move(held), background, Cause::call);
}

void StepLoop::save_last_step(const State& state) {
  settle();
  const bool unsaved = point_ && !point_->saved;
  context_.comm.agree("finish", {},
                      unsaved ? step_fingerprint(point_->step, point_->notes.epoch) : "");
  if (unsaved) save_state(state, false, Cause::call);
}

void StepLoop::save_state(const State& state, bool background, Cause cause) {
  const Walk walk = walk_of(state, context_.comm.rank());
  save_version(walk, HeldComponents(context_.comm, walk.lazy), background, cause);
}

std::shared_ptr<Save> StepLoop::start(const Walk& walk, HeldComponents held, VersionDue due,
                                      bool background) {
  SaveTask task{.captured = {.manifest = {}, .due = std::move(due)}, .lazy = std::move(held)};
  task.captured.manifest.step = point_->step;
  task.captured.manifest.epoch = point_->notes.epoch;
  const auto add_notes = [&](Manifest& manifest) {
    read_lines();
    manifest.metrics = point_->metrics;
    manifest.extra = point_->notes.extra;
  };
  return queue_.start(walk, std::move(task), background, stats_,
                      {[&] { require_right_to_save(); }, add_notes});
}

std::shared_ptr<Save> StepLoop::save_version(const Walk& walk, HeldComponents held, bool background,
                                             Cause cause) {
  const Stopwatch stall;
  if (!walk.lazy.empty()) lazy = walk.lazy;
  auto save = start(walk, std::move(held),
                    {true, schedule_.start_save(now(), cause == Cause::schedule)}, background);
  if (save->in_background || save->outcome().version > 0) {
    pace_.note_stall(stall.seconds());
    point_->saved = true;
    saved_step_ = point_->step;
    late_score_.note_save(saved_step_, [save] { return save->outcome().version; });
  }
  if (save->in_background) return save;
  settle();
  if (save->outcome().error) queue_.excuse_error();
  save->report_error();
  return save;
}

void StepLoop::free_slots_if_saved() {
  if (run_.local() != nullptr && (point_ ? point_->saved : run_.local()->is_redundant()))
    free_slots(context_, run_, queue_);
}

void StepLoop::fence() {
  for (const auto& save : queue_.in_flight()) save->fence();
}

void StepLoop::settle() {
  for (const auto& save : queue_.settle()) {
    costs.add(*save);
    pace_.leave_out(save->waited_seconds.value_or(0));
    if (save->outcome().version > 0) {
      has_checkpoint_ = true;
    } else if (save->due.now) {
      if (point_) point_->saved = false;
      schedule_.lose_save(save->due.snapshot);
    }
  }
  late_score_.attach_if_committed();
  late_score_.wait();
}

void StepLoop::raise_background() {
  stop_if_orphaned();
  settle();
  queue_.report_error();
}

void StepLoop::raise_deferred(std::string_view phase, std::string_view fingerprint) {
  context_.comm.agree(phase, std::exchange(deferred_, {}).get(), fingerprint);
}

void StepLoop::log(std::int64_t step, const Json& stats, Unread unread) {
  try {
    if (context_.comm.is_root()) add_line({.step = step, .unread = std::move(unread)}, stats, {});
  } catch (...) {
    deferred_.keep_current();
  }
}

void StepLoop::flush_stats() {
  stop_if_orphaned();
  read_lines();
  context_.comm.on_root("store the stats", [&] {
    if (has_checkpoint_ && may_save_ && (!point_ || point_->saved) && !stats_.empty()) {
      run_.writer()->stats().take_from(stats_);
      run_.writer()->flush_stats();
      run_.announce();
    }
    run_.wait_for_plots();
  });
}

}  // namespace shardkeep
