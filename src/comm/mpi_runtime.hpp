// What belongs to MPI as a whole, and to no communicator.
#pragma once

#include <mpi.h>

#include <functional>
#include <string>
#include <string_view>

#include "base/process.hpp"

namespace shardkeep {

/// Runs an action at the start of `MPI_Finalize`, if this still exists then. Of several, the one
/// that was made last runs first.
class BeforeFinalize {
 public:
  explicit BeforeFinalize(std::function<void()> action);
  BeforeFinalize(const BeforeFinalize&) = delete;
  BeforeFinalize& operator=(const BeforeFinalize&) = delete;
  ~BeforeFinalize();

 private:
  std::function<void()> action_;
  int key_ = MPI_KEYVAL_INVALID;
  HomeProcess home_;
};

[[nodiscard]] bool mpi_is_running();
[[nodiscard]] bool mpi_has_threads();

/// Throws an `io` error unless `code` means success.
void check_mpi(int code, std::string_view call, const std::string& path = {});

}  // namespace shardkeep
