// What belongs to MPI as a whole, and to no communicator.
#pragma once

#include <mpi.h>

#include <functional>
#include <string>
#include <string_view>

#include "base/process.hpp"

namespace shardkeep {

/// Runs an action at the start of `MPI_Finalize`, or of an `exit` with 0 that comes before that, if
/// this still exists then. Of several, the one that was made last runs first.
class BeforeFinalize {
 public:
  explicit BeforeFinalize(std::function<void()> action);
  BeforeFinalize(const BeforeFinalize&) = delete;
  BeforeFinalize& operator=(const BeforeFinalize&) = delete;
  ~BeforeFinalize();

  /// For a binding whose threads must give something up while they wait.
  static void run_actions_with(void (*runner)(const std::function<void()>& action));

 private:
  static void run_all_at_exit(int status, void* unused);
  void run();

  std::function<void()> action_;
  int key_ = MPI_KEYVAL_INVALID;
  HomeProcess home_;
};

[[nodiscard]] bool mpi_is_running();
[[nodiscard]] bool mpi_has_threads();

/// Throws an `io` error unless `code` means success.
void check_mpi(int code, std::string_view call, const std::string& path = {});

}  // namespace shardkeep
