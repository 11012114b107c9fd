#pragma once

#include "support/counting.hpp"
#include "support/log.hpp"

namespace test {

/// A counting job with a local save at every second step. Each rank's folder plays a host, and a
/// Checkpointer that is not closed plays a job that is killed.
struct LocalJob : Counting {
  LocalJob() {
    options.local = {.dir = host(rank_in()), .every_steps = 2};
    options.log.level = sk::LogLevel::error;
  }

  [[nodiscard]] fs::path host(int number) const {
    return run.parent_path() / ("host" + std::to_string(number));
  }

  /// It waits after each step, so that no local save is skipped.
  void advance(sk::Checkpointer& ckpt, int first, int last, int steps_in_epoch = 0) {
    for (int step = first; step <= last; ++step) {
      train(ckpt, step, step, steps_in_epoch);
      ckpt.wait();
    }
  }

  /// Requires that the state is that of the step which the result names.
  sk::Restored resume(sk::Checkpointer& ckpt) {
    sample.fill(-1);
    counter.json = -1;
    sk::Restored restored = ckpt.restore(state).value_or(sk::Restored{});
    const int wanted = restored.step == 0 ? -1 : static_cast<int>(restored.step);
    REQUIRE(sample.holds(wanted));
    REQUIRE(counter.json == wanted);
    return restored;
  }

  /// A job that resumes, trains up to a step and is killed. Returns where it has started.
  sk::Restored killed_after(int last) {
    sk::Restored restored;
    {
      auto ckpt = open();
      restored = resume(ckpt);
      advance(ckpt, static_cast<int>(restored.step) + 1, last);
    }
    idle_barrier();
    return restored;
  }

  /// What a restore finds, and leaves as it is. Rank 0 must log each of the `words`.
  sk::Restored found(const std::vector<std::string>& words = {}) {
    sk::Restored restored;
    require_logged(words, [&] {
      auto ckpt = open();
      restored = resume(ckpt);
      ckpt.close();
    });
    return restored;
  }

  template <class Action>
  std::string require_logged(const std::vector<std::string>& words, Action action) {
    const auto level = std::exchange(options.log.level, sk::LogLevel::info);
    const std::string log = from_rank_0(log_of(action));
    options.log.level = level;
    for (const auto& word : words) REQUIRE_THAT(log, ContainsSubstring(word));
    return log;
  }

  /// The files on a host; with a step and a rank, the one that has that rank's part of that save.
  [[nodiscard]] std::vector<fs::path> slots_on(int number, int step = 0, int rank = 0) const {
    std::vector<fs::path> slots;
    if (!fs::exists(host(number))) return slots;
    for (const auto& entry : fs::recursive_directory_iterator(host(number))) {
      if (entry.path().extension() != ".slot") continue;
      const std::string seal = text_of(entry.path()).substr(0, 4096);
      if (step == 0 || (seal.find("\"step\":" + std::to_string(step) + ",") != seal.npos &&
                        seal.find("\"rank\":" + std::to_string(rank) + ",") != seal.npos)) {
        slots.push_back(entry.path());
      }
    }
    return slots;
  }

  void wipe(int number) const {
    on_rank_0([&] { fs::remove_all(host(number)); });
  }
};

}  // namespace test
