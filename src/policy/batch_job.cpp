#include "policy/batch_job.hpp"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <mutex>

#include "base/exit_code.hpp"
#include "base/process.hpp"
#include "base/text.hpp"

namespace shardkeep {

/// The file says `open` while the process has a run open, nothing afterwards, and at last its code.
class ExitRecord {
 public:
  explicit ExitRecord(const char* path) : file_(file_at(path)) { file_.count_runs(1); }
  ExitRecord(const ExitRecord&) = delete;
  ExitRecord& operator=(const ExitRecord&) = delete;
  ~ExitRecord() { file_.count_runs(-1); }

 private:
  struct SharedFile {
    void count_runs(int change) {
      if (home.in_forked_child()) return;
      const std::scoped_lock lock(mutex);
      open_runs += change;
      if (!has_exited) std::ofstream(path) << (open_runs > 0 ? "open" : "");
    }
    void note_exit(int status) {
      if (home.in_forked_child()) return;
      const std::scoped_lock lock(mutex);
      has_exited = true;
      std::ofstream(path) << final_exit_code(status);
    }

    std::string path;
    HomeProcess home{};
    std::mutex mutex{};  // Guards the two below.
    int open_runs = 0;
    bool has_exited = false;
  };

  /// It is never destroyed, since a static Checkpointer outlives the exit handlers.
  static SharedFile& file_at(const char* path) {
    static SharedFile* const only = [path] {
      auto* made = new SharedFile{.path = path};
      ::on_exit([](int status, void* self) { static_cast<SharedFile*>(self)->note_exit(status); },
                made);
      return made;
    }();
    return *only;
  }

  SharedFile& file_;
};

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
  const char* exit_file = secure_getenv("SHARDKEEP_EXIT_FILE");
  if (exit_file != nullptr && number("SHARDKEEP_TASK_PID", any) != ::getppid())
    job.exit_record = std::make_shared<ExitRecord>(exit_file);
  return job;
}

}  // namespace shardkeep
