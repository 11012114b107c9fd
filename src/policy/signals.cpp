#include "policy/signals.hpp"

#include <array>
#include <atomic>
#include <csignal>
#include <mutex>
#include <utility>

#include "base/error.hpp"

namespace shardkeep {
namespace {

struct Caught {
  std::atomic<unsigned> arrivals;
  int watchers = 0;
  struct sigaction previous{};
};

std::array<Caught, NSIG> caught;
std::mutex watchers_mutex;

void count_arrival(int signal) { ++caught[signal].arrivals; }

}  // namespace

SignalWatch::SignalWatch(std::vector<int> signals) : signals_(std::move(signals)) {
  for (const int signal : signals_) {
    if (signal == SIGKILL || signal == SIGSTOP || ::sigaction(signal, nullptr, nullptr) != 0) {
      fail(ErrorKind::misuse, "signal {} cannot be caught", signal);
    }
  }
  seen_ = count();
  const std::scoped_lock lock(watchers_mutex);
  struct sigaction action{};
  action.sa_handler = count_arrival;
  action.sa_flags = SA_RESTART;
  for (const int signal : signals_) {
    if (caught[signal].watchers++ == 0) ::sigaction(signal, &action, &caught[signal].previous);
  }
}

SignalWatch::~SignalWatch() {
  const std::scoped_lock lock(watchers_mutex);
  for (const int signal : signals_) {
    if (--caught[signal].watchers == 0) ::sigaction(signal, &caught[signal].previous, nullptr);
  }
}

unsigned SignalWatch::count() const {
  unsigned total = 0;
  for (const int signal : signals_) total += caught[signal].arrivals;
  return total;
}

bool SignalWatch::take() {
  const unsigned now = count();
  return std::exchange(seen_, now) != now;
}

}  // namespace shardkeep
