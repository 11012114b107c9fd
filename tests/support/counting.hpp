#pragma once

#include <sstream>

#include "support/job.hpp"

namespace test {

using Steps = std::vector<std::int64_t>;

/// A job whose "training" sets its tensors and a counter from the step.
struct Counting {
  Counting() {
    sample.is_finite = true;
    sample.add("rows", {20, 30}, Layout::rows).add("columns", {20, 30}, Layout::columns);
    state.add("counter", counter);
  }

  [[nodiscard]] sk::Checkpointer open() const { return {MPI_COMM_WORLD, run, options}; }

  void train(sk::Checkpointer& ckpt, int first, int last, int steps_in_epoch = 0) {
    for (int step = first; step <= last; ++step) {
      sample.fill(step);
      counter.json = step;
      ckpt.step(
          state, step, {{"loss", step}},
          {.epoch = steps_in_epoch > 0 ? std::optional(step / steps_in_epoch) : std::nullopt});
    }
  }

  /// The barriers keep a faster rank's next save out of the picture.
  [[nodiscard]] Steps saved_steps() const {
    Steps steps;
    for (const auto& listing : sk::Run(run).list()) steps.push_back(listing.step);
    idle_barrier();
    return steps;
  }

  /// From the file itself.
  static Steps logged_steps(const fs::path& folder) {
    Steps steps;
    std::istringstream lines(text_of(folder / "stats.jsonl"));
    for (std::string line; std::getline(lines, line);)
      steps.push_back(sk::Json::parse(line).at("step"));
    idle_barrier();
    return steps;
  }

  TempRun run;
  sk::Options options = small_options();
  Sample sample{MPI_COMM_WORLD};
  Value counter{0};
  sk::State state = sample.state();
};

}  // namespace test
