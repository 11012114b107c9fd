#pragma once

#include <functional>

#include "base/worker.hpp"
#include "catalog/marks.hpp"
#include "catalog/scores.hpp"
#include "job/context.hpp"

namespace shardkeep {

/// A score that is logged after its step's save would be stored only with the next version, and a
/// job that is killed before that would cost its best version the win. This attaches it at once,
/// off the training's thread. It is for rank 0.
class LateScore {
 public:
  LateScore(const Context& context, RunPaths paths) : context_(context), paths_(std::move(paths)) {}

  /// `version` gives 0 for as long as this step's save is not committed.
  void note_save(std::int64_t step, std::function<Version()> version) {
    attach_if_committed();
    step_ = step;
    version_ = std::move(version);
    scores_ = nullptr;
  }

  /// Whether these stats have the score of the last save.
  [[nodiscard]] bool is_score(std::int64_t step, const Json& stats) const {
    const auto& best = context_.options.keep.best;
    return best && version_ && step == step_ && flatten(stats).contains(best->metric);
  }

  void note_logged(std::int64_t step, const Json& stats) {
    if (!is_score(step, stats)) return;
    scores_ = new_scores(stats);
    attach_if_committed();
  }

  void attach_if_committed() {
    const Version version = scores_.empty() ? 0 : version_();
    if (version == 0) return;
    worker_.give([this, version, scores = std::exchange(scores_, {})] {
      try {
        add_metrics(paths_, version, scores);
      } catch (const std::exception& error) {
        context_.log.debug("a score waits for the next version: {}", error.what());
      }
    });
  }

  void wait() { worker_.wait_until_idle(); }

 private:
  const Context& context_;
  RunPaths paths_;
  std::int64_t step_ = 0;
  std::function<Version()> version_;
  Json scores_;
  Worker worker_;
};

}  // namespace shardkeep
