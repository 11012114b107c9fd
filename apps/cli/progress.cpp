#include "progress.hpp"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <iostream>

#include "base/text.hpp"

namespace cli {
namespace {

std::string duration_text(double seconds) {
  const auto whole = static_cast<std::int64_t>(std::ceil(std::min(seconds, 1e9)));
  if (whole < 100) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {} s", whole / 60, whole % 60);
  return fmt::format("{} h {} min", whole / 3600, whole / 60 % 60);
}

/// A line that reached the terminal's last column would wrap, and could no longer be erased.
std::size_t widest_line() {
  winsize size{};
  ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
  return (size.ws_col > 0 ? size.ws_col : 80) - 1;
}

}  // namespace

ProgressBar::ProgressBar(std::string label, bool wanted) : label_(std::move(label)) {
  if (wanted && isatty(STDERR_FILENO) != 0) drawer_ = std::thread([this] { draw_until_the_end(); });
}

ProgressBar::~ProgressBar() {
  {
    const auto lock = pause();
    has_ended_ = true;
  }
  ended_.notify_all();
  if (drawer_.joinable()) drawer_.join();
}

shardkeep::Progress ProgressBar::listener() {
  return [this](std::int64_t done_bytes, std::int64_t total_bytes) {
    const std::scoped_lock lock(mutex_);
    if (total_bytes != total_bytes_ || done_bytes < done_bytes_) {
      first_bytes_ = done_bytes;
      since_first_.restart();
    }
    done_bytes_ = done_bytes;
    total_bytes_ = total_bytes;
  };
}

std::unique_lock<std::mutex> ProgressBar::pause() {
  std::unique_lock lock(mutex_);
  if (std::exchange(is_drawn_, false)) std::cerr << "\r\033[K" << std::flush;
  return lock;
}

std::string ProgressBar::status() const {
  const std::int64_t moved = done_bytes_ - first_bytes_;
  if (moved <= 0 || done_bytes_ >= total_bytes_)
    return duration_text(since_start_.seconds()) + " so far";
  const double seconds = since_first_.seconds();
  const double share_left =
      static_cast<double>(total_bytes_ - done_bytes_) / static_cast<double>(moved);
  return fmt::format("{}, {} left", shardkeep::rate_text(moved, seconds),
                     duration_text(seconds * share_left));
}

void ProgressBar::draw_until_the_end() {
  using namespace std::chrono_literals;
  std::unique_lock lock(mutex_);
  for (auto pause = 2000ms; !ended_.wait_for(lock, pause, [&] { return has_ended_; });
       pause = 250ms) {
    const auto percent = std::clamp<std::int64_t>(done_bytes_ / (total_bytes_ / 100 + 1), 0, 99);
    const std::string bar =
        total_bytes_ > 0 ? fmt::format("[{:20}] {}%, ", std::string(percent / 5, '='), percent)
                         : "";
    const std::string line = fmt::format("{} {}{}", label_, bar, status());
    std::cerr << '\r' + line.substr(0, widest_line()) + "\033[K" << std::flush;
    is_drawn_ = true;
  }
}

}  // namespace cli
