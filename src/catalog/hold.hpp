#pragma once

#include "base/process.hpp"
#include "base/worker.hpp"
#include "catalog/paths.hpp"

namespace shardkeep {

/// A reader's pin on one version and on all later ones, also those that are yet to be saved. A
/// thread renews it, so it expires `seconds` after this object or its process has ended.
class Hold {
 public:
  /// Once it returns, no version from `first` on that is still there will be pruned. The run need
  /// not exist yet. `owner`'s earlier hold is replaced.
  Hold(RunPaths paths, std::string owner, Version first, double seconds);
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;
  ~Hold();

  [[nodiscard]] bool is_for(Version first, double seconds) const {
    return first == first_ && seconds == seconds_;
  }

  HomeProcess home;

 private:
  void keep_renewing();

  const RunPaths paths_;
  const std::string owner_;
  const Version first_;
  const double seconds_;
  std::mutex mutex_;  // Guards `ending_`.
  SteadyCondition ended_;
  bool ending_ = false;
  Worker renewer_;
};

}  // namespace shardkeep
