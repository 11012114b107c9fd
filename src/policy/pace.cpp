#include "policy/pace.hpp"

#include <algorithm>
#include <cmath>

namespace shardkeep {

double daly_period(double cost_seconds, double mtbf_seconds) {
  if (cost_seconds >= 2 * mtbf_seconds) return mtbf_seconds + cost_seconds;
  const double share = cost_seconds / (2 * mtbf_seconds);
  return std::sqrt(2 * cost_seconds * mtbf_seconds) * (1 + std::sqrt(share) / 3 + share / 9);
}

void Pace::start_step() {
  step_.emplace();
  left_out_seconds_ = 0;
}

void Pace::end_step() {
  if (step_) {
    longest_step_seconds_ = std::max(longest_step_seconds_, step_->seconds() - left_out_seconds_);
  }
  start_step();
}

void Pace::note_stall(double seconds) {
  leave_out(seconds);
  stall_seconds_ = stall_seconds_ == 0 ? seconds : (stall_seconds_ + seconds) / 2;
}

void Pace::note_save(double seconds) {
  last_save_seconds_ = seconds;
  longest_save_seconds_ = std::max(longest_save_seconds_, seconds);
}

double Pace::seconds_to_stop(int delay, bool save_in_flight) const {
  // One save may fall due on the way, and then comes the last.
  return (delay + 1) * longest_step_seconds_ + (save_in_flight ? 3 : 2) * longest_save_seconds_;
}

double Pace::best_period(double mtbf_seconds) const {
  constexpr double first_guess_seconds = 1;
  // A background save that starts before the last has ended would only wait for it.
  return std::max(
      daly_period(stall_seconds_ > 0 ? stall_seconds_ : first_guess_seconds, mtbf_seconds),
      last_save_seconds_);
}

}  // namespace shardkeep
