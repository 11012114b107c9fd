#include "policy/save_schedule.hpp"

#include <bit>
#include <cmath>
#include <utility>

#include "base/error.hpp"

namespace shardkeep {

SaveSchedule::SaveSchedule(const Every& every, const Stop& stop,
                           std::optional<double> job_end_seconds, int delay, Time now,
                           std::int64_t local_every_steps)
    : every_(every),
      delay_(delay),
      local_every_steps_(local_every_steps),
      last_save_seconds_(now.steady_seconds) {
  if (!(every.steps >= 0 && every.seconds >= 0 && every.minutes >= 0 &&
        every.snapshot_epochs >= 0 && every.mtbf_seconds >= 0)) {
    fail(ErrorKind::misuse, "the periods in `every` must be zero or more");
  }
  if (!(stop.margin_seconds >= 0) || std::isnan(stop.end_time_seconds.value_or(0))) {
    fail(ErrorKind::misuse, "stop.margin_seconds must not be negative, nor the end time NaN");
  }
  const auto end = stop.end_time_seconds ? stop.end_time_seconds : job_end_seconds;
  if (!stop.on_clock || !end) return;
  deadline_ = *end - stop.margin_seconds;
  measure_time_ = (now.wall_seconds + *deadline_) / 2;
}

void SaveSchedule::start_after(std::int64_t step, std::optional<std::int64_t> epoch, Time now) {
  step_ = step;
  epoch_ = epoch;
  last_save_seconds_ = now.steady_seconds;
  snapshot_due_.clear();
  local_save_due_ = false;
}

void SaveSchedule::start_after_local_save(double waited_seconds, bool save_due,
                                          bool local_save_due) {
  *last_save_seconds_ -= waited_seconds;
  save_due_ = save_due_ || save_due;
  local_save_due_ = local_save_due;
}

double SaveSchedule::waited_seconds(Time now) const {
  constexpr double past_any_period = 1e9;
  return last_save_seconds_ ? now.steady_seconds - *last_save_seconds_ : past_any_period;
}

std::optional<std::int64_t> SaveSchedule::reach_epoch(std::optional<std::int64_t> epoch) {
  if (!epoch) return epoch_;
  const auto previous = std::exchange(epoch_, epoch).value_or(0);
  const auto period = every_.snapshot_epochs;
  if (period > 0 && *epoch / period > previous / period)
    snapshot_due_ = fmt::format("epoch_{}", *epoch);
  return epoch;
}

vote::Votes SaveSchedule::read_clocks(Time now, const Pace& pace, bool save_in_flight) {
  vote::Votes votes = 0;
  if (last_save_seconds_) {
    const double period = every_.seconds + 60 * every_.minutes;
    const double since = now.steady_seconds - *last_save_seconds_;
    if ((period > 0 && since >= period) ||
        (every_.mtbf_seconds > 0 && since >= pace.best_period(every_.mtbf_seconds))) {
      last_save_seconds_.reset();
      votes |= vote::save;
    }
  }
  if (deadline_ && now.wall_seconds + pace.seconds_to_stop(delay_, save_in_flight) >= *deadline_) {
    deadline_.reset();
    votes |= vote::stop(StopCause::clock);
  }
  if (deadline_ && measure_time_ && now.wall_seconds >= *measure_time_) {
    measure_time_.reset();
    if (!pace.knows_saves() && !save_in_flight) votes |= vote::save;
  }
  return votes;
}

SaveSchedule::Action SaveSchedule::decide(std::int64_t step, vote::Votes votes) {
  const auto previous = std::exchange(step_, step);
  const auto reaches_multiple = [&](std::int64_t period) {
    return period > 0 &&
           (previous ? step / period > *previous / period : step >= period && step % period == 0);
  };
  save_due_ = save_due_ || reaches_multiple(every_.steps) || (votes & vote::save) != 0;
  stopping_ |= votes & vote::any_stop;
  if (stopping_ != 0) return Action::stop;  // It gets its save even if an earlier one has failed.
  if ((votes & (vote::failure | vote::disagreement)) != 0) return Action::report;
  const bool wants_copies = std::exchange(local_save_due_, false) && local_every_steps_ > 0;
  if (save_due_ || !snapshot_due_.empty()) return Action::save;
  return wants_copies || reaches_multiple(local_every_steps_) ? Action::save_locally : Action::none;
}

std::string SaveSchedule::start_save(Time now, bool by_decision) {
  last_save_seconds_ = now.steady_seconds;
  if (by_decision) save_due_ = false;
  return std::exchange(snapshot_due_, {});
}

void SaveSchedule::lose_save(const std::string& snapshot) {
  if (snapshot_due_.empty()) snapshot_due_ = snapshot;
}

Stepped SaveSchedule::finish_stop(vote::Votes late) {
  const unsigned votes = std::exchange(stopping_, 0) | late;
  const auto cause = static_cast<StopCause>(std::bit_width(votes >> 4));
  return {true, true, cause, cause < StopCause::request ? exit_requeue : exit_stopped};
}

}  // namespace shardkeep
