#pragma once

#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <thread>

#include "comm/comm.hpp"

namespace shardkeep {

/// Memory of each rank that the others reach without its help. Transfers end at `flush`.
class Window {
 public:
  /// Collective. The memory is zeros, and has been touched.
  Window(Comm& comm, std::int64_t bytes);
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;
  /// Without `close` the memory stays taken, since freeing it would wait for the other ranks.
  ~Window() = default;
  /// Collective.
  void close();

  void put(int rank, std::int64_t offset, std::span<const std::byte> bytes);
  void get(int rank, std::int64_t offset, std::span<std::byte> out);
  void flush();
  /// Atomic, and done at once. Returns what was there.
  std::int64_t add(int rank, std::int64_t offset, std::int64_t amount);

 private:
  MPI_Win handle_ = MPI_WIN_NULL;
  std::vector<std::int64_t> starts_;  // On each rank, the way to the first whole page.
};

/// Collective. On a network without remote memory access, MPI serves a window only while its rank
/// is inside MPI. Where ranks are on several nodes, this thread sees to that.
[[nodiscard]] std::jthread keep_windows_served(Comm& comm);

/// Collective. `io`, with the amounts, unless each node has the memory that its ranks want.
void require_memory(Comm& comm, std::int64_t bytes);

}  // namespace shardkeep
