#include "base/interrupt.hpp"

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "base/clock.hpp"
#include "base/error.hpp"

namespace shardkeep {
namespace {

std::atomic<Interrupt (*)()> look_for_interrupt = nullptr;

/// A look may have to wait for the language's lock, so looks that find nothing are spaced out.
Interrupt pending_interrupt() {
  constexpr double gap_seconds = 0.05;
  thread_local Stopwatch since_nothing;
  const auto look = look_for_interrupt.load();
  if (look == nullptr || since_nothing.seconds() < gap_seconds) return Interrupt::nothing;
  const Interrupt found = look();
  if (found == Interrupt::nothing) since_nothing.restart();
  return found;
}

}  // namespace

void watch_interrupts(Interrupt (*look)()) { look_for_interrupt = look; }

bool is_interrupted() { return pending_interrupt() != Interrupt::nothing; }

void fail_if_interrupted() {
  if (is_interrupted()) fail(ErrorKind::io, "the call was interrupted");
}

void exit_if_interrupted(std::string_view waiting_for) {
  if (pending_interrupt() != Interrupt::process) return;
  std::fputs(fmt::format("[shardkeep error] interrupted while waiting for {}; ending the process. "
                         "Committed versions are untouched.\n",
                         waiting_for)
                 .c_str(),
             stderr);
  std::_Exit(128 + SIGINT);
}

}  // namespace shardkeep
