#include "policy/batch_job.hpp"

#include <cstdlib>

#include "base/text.hpp"

namespace shardkeep {

BatchJob batch_job(const Log& log) {
  const auto number = [&](const char* name, std::int64_t most) -> std::optional<std::int64_t> {
    const char* text = secure_getenv(name);
    if (text == nullptr || *text == 0) return std::nullopt;
    const auto value = parse_integer(text);
    if (value >= 0 && value <= most) return value;
    log.warning("{} should be a whole number, and is ignored: {:?}", name, text);
    return std::nullopt;
  };
  constexpr std::int64_t any = std::int64_t{1} << 53;
  BatchJob job;
  if (const auto id = number("SLURM_JOB_ID", any)) job.id = std::to_string(*id);
  // The plain id of an array's last task stands for the whole array.
  const auto array = number("SLURM_ARRAY_JOB_ID", any);
  if (const auto task = number("SLURM_ARRAY_TASK_ID", any); array && task)
    job.id = fmt::format("{}_{}", *array, *task);
  job.restart_count = static_cast<int>(number("SLURM_RESTART_COUNT", 1 << 30).value_or(0));
  if (const auto end = number("SLURM_JOB_END_TIME", any); end > 0) {
    job.end_time_seconds = static_cast<double>(*end);
  }
  return job;
}

}  // namespace shardkeep
