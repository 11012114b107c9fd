#include "policy/cadence.hpp"

#include <utility>

#include "base/error.hpp"

namespace shardkeep {

void Cadence::check(const Every& every) {
  if (!(every.steps >= 0 && every.seconds >= 0 && every.minutes >= 0 &&
        every.snapshot_epochs >= 0 && every.mtbf_seconds >= 0)) {
    fail(ErrorKind::misuse, "the periods in `every` must be zero or more");
  }
}

void Cadence::start_after(std::int64_t step, std::optional<std::int64_t> epoch) {
  step_ = step;
  epoch_ = epoch;
  note_save();
}

bool Cadence::reaches_multiple(std::int64_t step) {
  const auto previous = std::exchange(step_, step);
  if (every_.steps == 0) return false;
  return previous ? step / every_.steps > *previous / every_.steps
                  : step >= every_.steps && step % every_.steps == 0;
}

std::string Cadence::snapshot_due(std::optional<std::int64_t> epoch) {
  if (!epoch) return {};
  const auto previous = std::exchange(epoch_, epoch).value_or(0);
  const auto period = every_.snapshot_epochs;
  return period > 0 && *epoch / period > previous / period ? fmt::format("epoch_{}", *epoch) : "";
}

bool Cadence::timer_rings(const Pace& pace) {
  const double period = every_.seconds + 60 * every_.minutes;
  const double since = since_save_.seconds();
  const bool due = (period > 0 && since >= period) ||
                   (every_.mtbf_seconds > 0 && since >= pace.best_period(every_.mtbf_seconds));
  return due && !std::exchange(rung_, true);
}

void Cadence::note_save() {
  since_save_.restart();
  rung_ = false;
}

}  // namespace shardkeep
