#include "job/triggers.hpp"

#include <array>
#include <bit>
#include <cmath>

#include "policy/launcher.hpp"

namespace shardkeep {

Triggers::Triggers(const Stop& options, const BatchJob& job, int delay, Log log)
    : delay_(delay), log_(std::move(log)) {
  if (!(options.margin_seconds >= 0) || std::isnan(options.end_time_seconds.value_or(0))) {
    fail(ErrorKind::misuse, "stop.margin_seconds must not be negative, nor the end time NaN");
  }
  if (options.on_signal) signals_.emplace(options.signals);
  const auto end = options.end_time_seconds ? options.end_time_seconds : job.end_time_seconds;
  if (!options.on_clock || !end) return;
  deadline_ = *end - options.margin_seconds;
  measure_time_ = (wall_seconds() + *deadline_) / 2;
}

Triggers::Flags Triggers::take(const RunWriter* writer, const Pace& pace, bool save_in_flight) {
  constexpr double look_seconds = 0.25;
  const Flags clock = writer == nullptr ? 0 : read_clock(pace, save_in_flight);
  if (since_look_.seconds() < look_seconds) return clock | take_local();
  stop_if_orphaned();
  since_look_.restart();
  return clock | take_now(writer);
}

Triggers::Flags Triggers::take_local() {
  return requested_.exchange(0) | (signals_ && signals_->take() ? stop(StopCause::signal) : 0);
}

Triggers::Flags Triggers::take_now(const RunWriter* writer) {
  return take_local() | (take_request(writer, Request::save) ? save : 0) |
         (take_request(writer, Request::stop) ? stop(StopCause::command) : 0);
}

bool Triggers::take_request(const RunWriter* writer, Request request) const {
  try {
    return writer != nullptr && shardkeep::take_request(writer->paths(), writer->lock(), request);
  } catch (const std::exception& error) {
    log_.debug("could not look for a request: {}", error.what());  // The next look may work.
    return false;
  }
}

Triggers::Flags Triggers::read_clock(const Pace& pace, bool save_in_flight) {
  if (!deadline_) return 0;
  const double now = wall_seconds();
  if (now + pace.seconds_to_stop(delay_, save_in_flight) >= *deadline_) {
    deadline_.reset();
    return stop(StopCause::clock);
  }
  if (!measure_time_ || now < *measure_time_) return 0;
  measure_time_.reset();
  return pace.knows_saves() || save_in_flight ? 0 : save;
}

Stepped Triggers::verdict(Flags flags, std::int64_t step) const {
  const auto cause = static_cast<StopCause>(std::bit_width(unsigned{flags} >> 4));
  constexpr std::array why{"", "the job's end is near", "a signal came", "the program asked",
                           "`shardkeep stop` asked"};
  log_.info("stopping after step {}: {}", step, why.at(static_cast<int>(cause)));
  return {true, true, cause, cause < StopCause::request ? exit_requeue : exit_stopped};
}

}  // namespace shardkeep
