#pragma once

#include <mutex>
#include <string>
#include <thread>

#include <shardkeep/version.hpp>

#include "base/clock.hpp"
#include "base/steady_condition.hpp"

namespace cli {

/// While it lives, and once the work has taken two seconds, standard error has a line with the rate
/// and the time left. That is on a terminal only. Work that counts no bytes shows its time so far.
class ProgressBar {
 public:
  explicit ProgressBar(std::string label, bool wanted = true);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  /// Any thread may call the result, for as long as the bar lives.
  [[nodiscard]] shardkeep::Progress listener();
  /// Erases the line, and keeps it away while the result lives, so that other text can be printed.
  [[nodiscard]] std::unique_lock<std::mutex> pause();

 private:
  void draw_until_the_end();
  [[nodiscard]] std::string status() const;

  std::string label_;
  shardkeep::Stopwatch since_start_;

  std::mutex mutex_;  // Guards what follows, and the line.
  shardkeep::SteadyCondition ended_;
  bool has_ended_ = false;
  bool is_drawn_ = false;
  std::int64_t done_bytes_ = 0;
  std::int64_t total_bytes_ = 0;
  std::int64_t first_bytes_ = 0;  // The rate counts from the first report of this total.
  shardkeep::Stopwatch since_first_;

  std::thread drawer_;
};

/// Returns `work(progress)`, with the bar gone.
template <class Work>
auto with_progress(const char* label, Work work, bool wanted = true) {
  ProgressBar bar(label, wanted);
  return work(bar.listener());
}

}  // namespace cli
