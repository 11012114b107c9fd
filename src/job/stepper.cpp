#include "job/stepper.hpp"

#include "base/hash.hpp"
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

Stepper::Stepper(Context& context, StepRules& rules, OpenRun& run, LocalSaves& local)
    : context_(context),
      consensus_(rules.consensus),
      schedule_(*rules.schedule),
      triggers_(*rules.triggers),
      run_(run),
      local_saves_(local),
      saver_(context, run, local),
      has_checkpoint_(run.had_saved()),
      may_save_(!run.had_saved() && !local.has_any()),
      late_score_(context, run.writer() != nullptr ? run.writer()->paths() : RunPaths({})) {}

void Stepper::note_restore(const std::optional<Restored>& restored) {
  may_save_ = true;
  pace_.start_step();
  if (!restored) return;
  point_.reset();
  if (run_.writer() != nullptr) run_.writer()->stats().clear();
  saved_step_ = restored->step;
  schedule_.start_after(restored->step, restored->epoch, now());
  stats_.clear();
  if (restored->origin != Origin::resumed) return;
  stats_.resume();
  saver_.note_resume(*restored);
  const auto& unsaved = local_saves_.unsaved();
  late_score_.note_save(restored->step,
                        [version = unsaved ? 0 : restored->version] { return version; });
  if (!unsaved) return;
  point_ = {restored->step, restored->metrics, {restored->epoch, restored->extra}};
  if (run_.writer() != nullptr) run_.writer()->stats().assign(unsaved->stats);
  schedule_.start_after_local_save(unsaved->due.waited_seconds, unsaved->due.now,
                                   unsaved->lacks_copies);
  schedule_.lose_save(unsaved->due.snapshot);
}

void Stepper::note_switch() {
  has_checkpoint_ = true;
  late_score_.note_save(0, {});
  point_.reset();
  stats_.clear();
}

bool Stepper::has_checkpoint() const {
  return has_checkpoint_ ||
         (unsettled_ && unsettled_->waited_seconds() && unsettled_->version() > 0);
}

bool Stepper::has_right_to_save() const {
  return may_save_ || context_.options.save_without_restore;
}

void Stepper::require_right_to_save() const {
  if (!has_right_to_save()) {
    fail(ErrorKind::misuse,
         "the run has versions or local saves that this job has not restored from, or its restore "
         "failed; call restore, use another folder, or set save_without_restore");
  }
}

void Stepper::arrive(std::int64_t step, const Json& metrics, const Notes& notes) {
  // A step may come twice, as when `save` follows `step`.
  if (!point_ || point_->step != step) {
    if (unsettled_) unsettled_->miss_fence();
    if (unsettled_local_) unsettled_local_->miss_fence();
    point_ = {.step = step};
  }
  Point& point = *point_;
  point.saved = false;
  point.notes.epoch = schedule_.reach_epoch(notes.epoch);
  if (!context_.comm.is_root()) return;
  try {
    if (local_saves_.lineage() != nullptr && has_right_to_save()) local_saves_.lineage()->go_on();
    if (!notes.extra.is_null())
      point.notes.extra = at_site({.tensor = "extra"}, [&] { return decode(encode(notes.extra)); });
    if (metrics.empty() || (!point.metrics.empty() && encode(point.metrics) == encode(metrics)))
      return;
    stats_.add(step, notes.epoch, metrics);
    point.metrics.update(metrics);
  } catch (...) {
    deferred_.keep_current();
  }
}

Stepped Stepper::step(const std::function<const State&()>& state, std::int64_t step,
                      const Json& metrics, const Notes& notes) {
  if (unsettled_ && unsettled_->waited_seconds()) settle();  // Through its own result.
  pace_.end_step();
  late_score_.attach_if_committed();
  pace_.note_save(saver_.committer().last_seconds());
  require_right_to_save();
  arrive(step, metrics, notes);
  if (run_.writer() != nullptr) deferred_.attempt([&] { run_.writer()->lock().heed_heartbeat(); });
  vote::Votes raised = triggers_.take(run_.writer());
  if (context_.comm.is_root())
    raised |= schedule_.read_clocks(now(), pace_, unsettled_ && !unsettled_->is_done());
  const auto has_failed = [](const auto& save) { return save && save->has_unreported_error(); };
  if (deferred_.get() || has_failed(unsettled_) || has_failed(unsettled_local_) ||
      has_failed(failed_))
    raised |= vote::failure;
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
  if (action == SaveSchedule::Action::save_locally) return save_locally(state);
  raise_background();
  save_state(state(), context_.options.background.in_step, true);
  return {.saving = true};
}

Stepped Stepper::save_locally(const std::function<const State&()>& state) {
  Comm& comm = context_.comm;
  comm.agree("step", {}, step_fingerprint(point_->step, point_->notes.epoch));
  const auto is_over = [](const auto& save) { return !save || save->is_done(); };
  const bool idle = comm.all(is_over(unsettled_) && is_over(unsettled_local_));
  // A version holds one slot until it is written, and a local save beside it takes the other.
  if (!idle && !comm.all(!unsettled_local_ && unsettled_->is_sealed())) {
    if (!std::exchange(told_of_skipping_, true))
      context_.log.info("local saves are skipped while no slot is free, first at step {}",
                        point_->step);
    return {};
  }
  if (idle) raise_background();
  if (!saver_.local().is_on()) {
    schedule_.end_local_saves();
    return {};
  }
  const Walk walk = walk_of(state(), comm.rank());
  SaveOrder order = order_of_point(HeldComponents(comm, walk.lazy));
  order.is_version = false;
  order.beside_version = !idle;
  order.waited_seconds = schedule_.waited_seconds(now());
  const auto save = saver_.start(walk, std::move(order), context_.options.background.in_step,
                                 stats_, [&] { require_right_to_save(); });
  unsettled_local_ = save;
  if (save->in_background()) return {.saving_locally = true};
  save->wait();
  save->report_error();
  return {.saving_locally = save->is_sealed()};
}

Stepped Stepper::stop(const State& state) {
  settle();
  save_state(state, false, true);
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
  return stepped;
}

Version Stepper::save(const Walk& walk, bool background, std::int64_t step, const Json& metrics,
                      const Notes& notes) {
  HeldComponents held(context_.comm, walk.lazy);  // From the call on, not from the last rank's.
  arrive(step, metrics, notes);
  raise_background();
  raise_deferred("save", step_fingerprint(step, notes.epoch));
  save_point(walk, std::move(held), background, false);
  return saver_.last()->version();
}

void Stepper::save_last_step(const State& state) {
  settle();
  const bool unsaved = point_ && !point_->saved;
  context_.comm.agree("finish", {},
                      unsaved ? step_fingerprint(point_->step, point_->notes.epoch) : "");
  if (unsaved) save_state(state, false, false);
}

void Stepper::save_state(const State& state, bool background, bool by_decision) {
  const Walk walk = walk_of(state, context_.comm.rank());
  save_point(walk, HeldComponents(context_.comm, walk.lazy), background, by_decision);
}

SaveOrder Stepper::order_of_point(HeldComponents held) const {
  SaveOrder order{.manifest = {}, .lazy = std::move(held)};
  order.manifest.step = point_->step;
  order.manifest.epoch = point_->notes.epoch;
  order.manifest.metrics = point_->metrics;
  order.manifest.extra = point_->notes.extra;
  return order;
}

void Stepper::save_point(const Walk& walk, HeldComponents held, bool background, bool by_decision) {
  const Stopwatch stall;
  if (!walk.lazy.empty()) lazy = walk.lazy;
  SaveOrder order = order_of_point(std::move(held));
  order.manifest.snapshot = schedule_.start_save(now(), by_decision);
  const auto save =
      saver_.start(walk, std::move(order), background, stats_, [&] { require_right_to_save(); });
  if (save->in_background() || save->version() > 0) {
    pace_.note_stall(stall.seconds());
    point_->saved = true;
    saved_step_ = point_->step;
    late_score_.note_save(saved_step_, [weak = std::weak_ptr(save)] {
      const auto saved = weak.lock();
      return saved ? saved->version() : 0;
    });
  }
  unsettled_ = save;
  if (save->in_background()) return;
  settle();
  if (save->error()) excuse_background();
  save->report_error();
}

void Stepper::free_slots_if_saved() {
  if (local_saves_.tier() != nullptr && (point_ ? point_->saved : local_saves_.is_redundant()))
    saver_.free_slots();
}

void Stepper::fence() {
  if (unsettled_) unsettled_->fence();
  if (unsettled_local_) unsettled_local_->fence();
}

void Stepper::settle() {
  const auto local = std::exchange(unsettled_local_, nullptr);
  const auto save = std::exchange(unsettled_, nullptr);
  for (const auto& one : {local, save}) {
    if (!one) continue;
    one->wait();
    costs.add(*one);
    pace_.leave_out(one->waited_seconds().value_or(0));
    if (!one->in_background() || !one->has_unreported_error()) continue;
    excuse_background();
    failed_ = one;
  }
  late_score_.attach_if_committed();
  late_score_.wait();
  saver_.local().tidy(save && save->version() > 0);
  if (!save) return;
  has_checkpoint_ = has_checkpoint_ || save->version() > 0;
  if (save->version() > 0) return;
  if (point_) point_->saved = false;
  schedule_.lose_save(save->snapshot());
}

void Stepper::raise_background() {
  stop_if_orphaned();
  settle();
  if (failed_) std::exchange(failed_, nullptr)->report_error();
}

void Stepper::excuse_background() {
  if (failed_) failed_->excuse_error();
}

void Stepper::raise_deferred(std::string_view phase, std::string_view fingerprint) {
  context_.comm.agree(phase, std::exchange(deferred_, {}).get(), fingerprint);
}

void Stepper::log(std::int64_t step, const Json& stats) {
  try {
    if (!context_.comm.is_root()) return;
    stats_.add(step, std::nullopt, stats);
    late_score_.note_logged(step, stats);
  } catch (...) {
    deferred_.keep_current();
  }
}

void Stepper::flush_stats() {
  stop_if_orphaned();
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
