#include "comm/mpi_runtime.hpp"

#include <array>

#include "base/error.hpp"

namespace shardkeep {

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
    const auto& due = *static_cast<BeforeFinalize*>(self);
    if (due.action_ && !due.home_.in_forked_child()) due.action_();
    return MPI_SUCCESS;
  };
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key_, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key_, this);
}

BeforeFinalize::~BeforeFinalize() {
  if (!mpi_is_running()) return;
  action_ = nullptr;
  MPI_Comm_delete_attr(MPI_COMM_SELF, key_);
  MPI_Comm_free_keyval(&key_);
}

void check_mpi(int code, std::string_view call, const std::string& path) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  fail_at(path, ErrorKind::io, "{} failed: {}", call, text.data());
}

}  // namespace shardkeep
