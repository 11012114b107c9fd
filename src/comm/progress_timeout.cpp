#include "comm/progress_timeout.hpp"

#include <algorithm>

#include "base/interrupt.hpp"

namespace shardkeep {

double ProgressTimeout::limit_seconds() const {
  return cause_ ? std::min(timeout_seconds_, hang_seconds) : timeout_seconds_;
}

std::string ProgressTimeout::complaint() const {
  if (cause_) {
    return fmt::format("{} failed on rank {}: {}{}", phase_, rank_, cause_->what(), hang_suffix);
  }
  return fmt::format(
      "rank {} has waited at \"{}\" for {:g} s with no progress on any rank: one is stuck, dead or "
      "never made the call "
      "(see timeout_seconds)",
      rank_, phase_, timeout_seconds_);
}

void ProgressTimeout::set_phase(std::string_view phase) {
  const std::scoped_lock lock(mutex_);
  phase_ = phase;
}

void ProgressTimeout::arm(std::string_view path) {
  std::unique_lock lock(mutex_);
  const double seconds = limit_seconds();
  std::string why = complaint();
  std::string hang_prefix = fmt::format("{} failed on rank {}: ", phase_, rank_);
  if (!path.empty()) hang_prefix += printable(path) + ": ";
  lock.unlock();
  watchdog_.arm(seconds, std::move(why), std::move(hang_prefix));
}

void ProgressTimeout::note_progress() {
  ++moves_;
  // Often enough for a rank whose timeout has become short.
  if (comm_ == MPI_COMM_NULL || since_heard_.seconds() < std::min(timeout_seconds_ / 8, 2.0))
    return;
  since_heard_.restart();
  const int first = rank_ == 0 ? 1 : 0;
  const int end = rank_ == 0 ? ranks_ : 1;
  for (int peer = first; peer < end; ++peer) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Isend(nullptr, 0, MPI_BYTE, peer, heartbeat_tag, comm_, &request);
    MPI_Request_free(&request);
  }
}

bool ProgressTimeout::take_heartbeats() {
  bool any = false;
  for (int found = 0; comm_ != MPI_COMM_NULL; any = true) {
    MPI_Message message = MPI_MESSAGE_NULL;
    MPI_Improbe(MPI_ANY_SOURCE, heartbeat_tag, comm_, &found, &message, MPI_STATUS_IGNORE);
    if (found == 0) break;
    MPI_Mrecv(nullptr, 0, MPI_BYTE, &message, MPI_STATUS_IGNORE);
  }
  return any;
}

void ProgressTimeout::keep_waiting(Stopwatch& idle) {
  constexpr double poll_seconds = 0.05;
  constexpr double suspended_seconds = 5;
  constexpr double silent_seconds = 3;  // More than lies between two heartbeats.
  const double gap = since_poll_.seconds();
  if (gap < poll_seconds) return;
  since_poll_.restart();
  const bool heard = take_heartbeats();
  if (heard && rank_ == 0) note_progress();
  if (heard) ++moves_;
  const std::uint64_t moves = other_ == nullptr ? 0 : other_->moves_.load();
  const bool other_moved = std::exchange(other_moves_, moves) != moves;
  // A long gap between polls is time in which the job was suspended.
  if (heard || other_moved || gap > suspended_seconds) idle.restart();
  if (idle.seconds() > silent_seconds) exit_if_interrupted("the other ranks");
  const std::scoped_lock lock(mutex_);
  if (idle.seconds() > limit_seconds()) abort_job(complaint());
  warn_of_waiting(idle.seconds());
}

void ProgressTimeout::warn_of_waiting(double seconds) {
  constexpr double warning_seconds = 30;
  if (seconds < warning_seconds) return;
  // A job that is often kept waiting, as by an evaluation on one rank, hears of it once.
  const std::string call = phase_.substr(0, phase_.find(" ("));
  if (!warned_calls_.insert(call).second) return;
  log_.warning(
      "rank {} has waited at \"{}\" for {:g} s: the call is collective, and some rank has not made "
      "it yet. The job ends after {:g} s without progress (see timeout_seconds)",
      rank_, call, warning_seconds, timeout_seconds_);
}

void ProgressTimeout::note_meeting() {
  take_heartbeats();
  since_heard_.restart();
  clear_suspicion();
}

void ProgressTimeout::clear_suspicion() {
  const std::scoped_lock lock(mutex_);
  cause_.reset();
}

void ProgressTimeout::suspect(const Error& cause) {
  const std::scoped_lock lock(mutex_);
  if (cause_) return;
  cause_ = cause;
  watchdog_.hurry(limit_seconds(), complaint());
}

}  // namespace shardkeep
