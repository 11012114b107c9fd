#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/log.hpp"

namespace shardkeep {

class ExitRecord;

struct BatchJob {
  std::string id;  ///< Empty outside Slurm.
  int restart_count = 0;
  std::optional<double> end_time_seconds;
  /// Set if `train.sbatch` has started this process through another program, which may drop its
  /// exit code. The script then learns that code, or that the process has died while this was held.
  std::shared_ptr<ExitRecord> exit_record;
};

/// What Slurm's variables say of this process's job. One that makes no sense gets a warning.
[[nodiscard]] BatchJob batch_job(const Log& log);

}  // namespace shardkeep
