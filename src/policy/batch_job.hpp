#pragma once

#include <optional>
#include <string>

#include "base/log.hpp"

namespace shardkeep {

struct BatchJob {
  std::string id;  ///< Empty outside Slurm.
  int restart_count = 0;
  std::optional<double> end_time_seconds;
};

/// What Slurm's variables say of this process's job. One that makes no sense gets a warning.
[[nodiscard]] BatchJob batch_job(const Log& log);

}  // namespace shardkeep
