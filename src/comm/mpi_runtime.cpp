#include "comm/mpi_runtime.hpp"

#include <array>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <utility>
#include <vector>

#include "base/error.hpp"

namespace shardkeep {
namespace {

/// Those that exist and have not run, in the order of their making.
struct DueActions {
  static DueActions& instance() {
    static auto* const actions = new DueActions;  // Outlives those that are static themselves.
    return *actions;
  }

  std::atomic<pid_t> process = 0;  // That made the last.
  std::atomic<void (*)(const std::function<void()>&)> runner = nullptr;
  std::mutex mutex;  // Guards `all`.
  std::vector<BeforeFinalize*> all;
};

}  // namespace

bool mpi_is_running() {
  int initialised = 0;
  int finalised = 0;
  MPI_Initialized(&initialised);
  MPI_Finalized(&finalised);
  return initialised != 0 && finalised == 0;
}

bool mpi_has_threads() {
  int level = MPI_THREAD_SINGLE;
  MPI_Query_thread(&level);
  return level == MPI_THREAD_MULTIPLE;
}

BeforeFinalize::BeforeFinalize(std::function<void()> action) : action_(std::move(action)) {
  const auto on_delete = [](MPI_Comm, int, void* self, void*) {
    static_cast<BeforeFinalize*>(self)->run();
    return MPI_SUCCESS;
  };
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key_, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key_, this);
  DueActions& due = DueActions::instance();
  const std::scoped_lock lock(due.mutex);
  if (due.process.exchange(::getpid()) != ::getpid()) due.all.clear();
  due.all.push_back(this);
  // Each has its own handler, so that it runs before the end of any static object older than it.
  ::on_exit(run_all_at_exit, nullptr);
}

BeforeFinalize::~BeforeFinalize() {
  action_ = nullptr;
  run();
  if (!mpi_is_running()) return;
  MPI_Comm_delete_attr(MPI_COMM_SELF, key_);
  MPI_Comm_free_keyval(&key_);
}

void BeforeFinalize::run_actions_with(void (*runner)(const std::function<void()>&)) {
  DueActions::instance().runner = runner;
}

void BeforeFinalize::run_all_at_exit(int status, void* /*unused*/) {
  DueActions& due = DueActions::instance();
  // A rank that fails must not wait for the others.
  if ((status & 0xFF) != 0 || due.process != ::getpid()) return;
  for (std::unique_lock lock(due.mutex); !due.all.empty(); lock.lock()) {
    BeforeFinalize* last = due.all.back();
    lock.unlock();
    last->run();
  }
}

void BeforeFinalize::run() {
  if (home_.in_forked_child()) return;
  DueActions& due = DueActions::instance();
  {
    const std::scoped_lock lock(due.mutex);
    if (std::erase(due.all, this) == 0 || !action_) return;
  }
  const auto runner = due.runner.load();
  runner != nullptr ? runner(action_) : action_();
}

void check_mpi(int code, std::string_view call, const std::string& path) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  fail_at(path, ErrorKind::io, "{} failed: {}", call, text.data());
}

}  // namespace shardkeep
