#include "policy/signals.hpp"

#include <pthread.h>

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

sigset_t watched_signals() {
  sigset_t watched;
  sigemptyset(&watched);
  for (int signal = 1; signal < NSIG; ++signal) {
    if (caught[signal].watchers > 0) sigaddset(&watched, signal);
  }
  return watched;
}

/// A forked child gets back the handlers from before ours. The signals are blocked across the fork,
/// or one that is sent to the child at once would still be counted, and so lost.
void keep_handlers_from_children() {
  static sigset_t mask;  // Of the thread that forks.
  static constexpr auto carry_on = [] {
    ::pthread_sigmask(SIG_SETMASK, &mask, nullptr);
    watchers_mutex.unlock();
  };
  ::pthread_atfork(
      [] {
        watchers_mutex.lock();
        const sigset_t watched = watched_signals();
        ::pthread_sigmask(SIG_BLOCK, &watched, &mask);
      },
      carry_on,
      [] {
        for (int signal = 1; signal < NSIG; ++signal) {
          if (std::exchange(caught[signal].watchers, 0) > 0)
            ::sigaction(signal, &caught[signal].previous, nullptr);
        }
        carry_on();
      });
}

}  // namespace

SignalWatch::SignalWatch(std::vector<int> signals) : signals_(std::move(signals)) {
  for (const int signal : signals_) {
    if (signal == SIGKILL || signal == SIGSTOP || ::sigaction(signal, nullptr, nullptr) != 0) {
      fail(ErrorKind::misuse, "signal {} cannot be caught", signal);
    }
  }
  static std::once_flag prepared;
  std::call_once(prepared, keep_handlers_from_children);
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
