#pragma once

#include <filesystem>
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
  /// Set if `train.sbatch` was given this run. The script then learns how this process ends, even
  /// through another program that drops its exit code.
  std::shared_ptr<ExitRecord> exit_record;
};

/// What Slurm's variables say of this process's job. One that makes no sense gets a warning.
[[nodiscard]] BatchJob batch_job(const std::filesystem::path& run, const Log& log);

}  // namespace shardkeep
