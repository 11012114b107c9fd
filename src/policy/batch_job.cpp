#include "policy/batch_job.hpp"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "base/exit_code.hpp"
#include "base/process.hpp"
#include "base/process_id.hpp"
#include "base/text.hpp"

// A script around a program may drop its exit code, so processes leave that code for `train.sbatch`
// in files, which say `running` until then. One file is of the process that opened the job's run
// last. In case none does, each process that loads the library has a file of its own too.
namespace shardkeep {
namespace {

std::atomic<pid_t> watched_since_load = 0;
std::atomic<pid_t> watched_since_open = 0;

/// It is in a folder within the job's run. Null outside `train.sbatch`, and in the command
/// `shardkeep`, whose success does not finish a run.
const char* exit_file() {
  static const char* const path = std::string_view(program_invocation_short_name) == "shardkeep"
                                      ? nullptr
                                      : secure_getenv("SHARDKEEP_EXIT_FILE");
  return path;
}

std::string exit_file_of(pid_t pid) {
  return fmt::format("{}.{}.{}", exit_file(), host_name(), pid);
}

/// The task sees this process's code itself.
bool is_child_of_task() {
  const char* task = secure_getenv("SHARDKEEP_TASK_PID");
  return task != nullptr && parse_integer(task) == ::getppid();
}

/// Holds also if the library was loaded after the fork.
bool is_fork_of_parent() {
  const auto command_of = [](pid_t pid) {
    std::ostringstream command;
    command << std::ifstream(fmt::format("/proc/{}/cmdline", pid)).rdbuf();
    return command.str();
  };
  return command_of(::getpid()) == command_of(::getppid());
}

void record_exit(int status, void* /*unused*/) {
  const pid_t self = ::getpid();
  if (watched_since_load == self) std::ofstream(exit_file_of(self)) << final_exit_code(status);
  if (watched_since_open == self) std::ofstream(exit_file()) << final_exit_code(status);
}

[[gnu::constructor]] void record_load() {
  if (exit_file() == nullptr) return;
  // A program may kill its workers, and answers for them with its own code.
  std::error_code ignored;
  const bool is_worker =
      std::filesystem::exists(exit_file_of(::getppid()), ignored) || is_fork_of_parent();
  const bool is_watched = !is_worker && !is_child_of_task();
  if (is_watched) watched_since_load = ::getpid();
  std::ofstream(exit_file_of(::getpid())) << (is_watched ? "running" : "0");
  ::on_exit(record_exit, nullptr);
}

bool is_run_of_job(const std::filesystem::path& run) {
  std::error_code ignored;
  return exit_file() != nullptr &&
         std::filesystem::equivalent(
             run, std::filesystem::path(exit_file()).parent_path().parent_path(), ignored);
}

}  // namespace

class ExitRecord {
 public:
  ExitRecord() {
    const bool is_watched = !is_child_of_task();
    if (is_watched) watched_since_open = ::getpid();
    std::ofstream(exit_file()) << (is_watched ? "running" : "0");
  }
  ExitRecord(const ExitRecord&) = delete;
  ExitRecord& operator=(const ExitRecord&) = delete;
  ~ExitRecord() {
    // A forked worker ends without exit handlers, so from here on its parent answers for it.
    std::error_code ignored;
    if (is_fork_ && !home_.in_forked_child()) std::filesystem::remove(path_, ignored);
  }

 private:
  std::filesystem::path path_ = exit_file();
  bool is_fork_ = is_fork_of_parent();
  HomeProcess home_;
};

BatchJob batch_job(const std::filesystem::path& run, const Log& log) {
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
  if (is_run_of_job(run)) job.exit_record = std::make_shared<ExitRecord>();
  return job;
}

}  // namespace shardkeep
