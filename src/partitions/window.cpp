#include "partitions/window.hpp"

#include <cstring>

#include "base/buffer.hpp"
#include "base/memory.hpp"

namespace shardkeep {
namespace {

constexpr std::int64_t window_page_bytes = 4096;
constexpr std::size_t max_transfer_bytes = std::size_t{1} << 30;

/// The sum over the ranks that share this one's memory.
std::int64_t sum_over_node(Comm& comm, std::int64_t mine) {
  comm.timeout().guard([&] {
    MPI_Comm node = MPI_COMM_NULL;
    MPI_Comm_split_type(comm.handle(), MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Allreduce(MPI_IN_PLACE, &mine, 1, MPI_INT64_T, MPI_SUM, node);
    MPI_Comm_free(&node);
  });
  return mine;
}

}  // namespace

Window::Window(Comm& comm, std::int64_t bytes) {
  std::byte* memory = nullptr;
  const auto size = bytes == 0 ? 0 : round_up(bytes, window_page_bytes) + window_page_bytes;
  comm.run_phase("allocate a window", [&] {
    comm.timeout().guard([&] {
      MPI_Errhandler before = MPI_ERRHANDLER_NULL;
      MPI_Comm_get_errhandler(comm.handle(), &before);
      MPI_Comm_set_errhandler(comm.handle(), MPI_ERRORS_RETURN);
      const int code = MPI_Win_allocate(size, 1, MPI_INFO_NULL, comm.handle(),
                                        static_cast<void*>(&memory), &handle_);
      MPI_Comm_set_errhandler(comm.handle(), before);
      MPI_Errhandler_free(&before);
      check_mpi(code, "MPI_Win_allocate");
    });
    MPI_Win_set_errhandler(handle_, MPI_ERRORS_RETURN);
    check_mpi(MPI_Win_lock_all(MPI_MODE_NOCHECK, handle_), "MPI_Win_lock_all");
    if (size > 0) std::memset(memory, 0, size);
    MPI_Win_sync(handle_);
  });
  // Copies are fastest between equal offsets within a page, and large buffers start near that of 0.
  const auto address = reinterpret_cast<std::intptr_t>(memory);
  starts_ =
      comm.all_gather(std::vector<std::int64_t>{round_up(address, window_page_bytes) - address});
}

void Window::close() {
  MPI_Win_unlock_all(handle_);
  MPI_Win_free(&handle_);
}

void Window::put(int rank, std::int64_t offset, std::span<const std::byte> bytes) {
  for (std::size_t done = 0; done < bytes.size(); done += max_transfer_bytes) {
    const auto count = static_cast<int>(std::min(max_transfer_bytes, bytes.size() - done));
    check_mpi(MPI_Put(&bytes[done], count, MPI_BYTE, rank, starts_[rank] + offset + done, count,
                      MPI_BYTE, handle_),
              "MPI_Put");
  }
}

void Window::get(int rank, std::int64_t offset, std::span<std::byte> out) {
  for (std::size_t done = 0; done < out.size(); done += max_transfer_bytes) {
    const auto count = static_cast<int>(std::min(max_transfer_bytes, out.size() - done));
    check_mpi(MPI_Get(&out[done], count, MPI_BYTE, rank, starts_[rank] + offset + done, count,
                      MPI_BYTE, handle_),
              "MPI_Get");
  }
}

void Window::flush() { check_mpi(MPI_Win_flush_all(handle_), "MPI_Win_flush_all"); }

std::int64_t Window::add(int rank, std::int64_t offset, std::int64_t amount) {
  std::int64_t before = 0;
  check_mpi(MPI_Fetch_and_op(&amount, &before, MPI_INT64_T, rank, starts_[rank] + offset, MPI_SUM,
                             handle_),
            "MPI_Fetch_and_op");
  check_mpi(MPI_Win_flush(rank, handle_), "MPI_Win_flush");
  return before;
}

std::jthread keep_windows_served(Comm& comm) {
  if (sum_over_node(comm, 1) == comm.size() || !mpi_has_threads()) return {};
  return std::jthread([handle = comm.handle()](const std::stop_token& token) {
    for (int found = 0; !token.stop_requested();
         std::this_thread::sleep_for(std::chrono::microseconds(200))) {
      MPI_Iprobe(MPI_ANY_SOURCE, data_tag, handle, &found, MPI_STATUS_IGNORE);
    }
  });
}

void require_memory(Comm& comm, std::int64_t bytes) {
  const auto needed = sum_over_node(comm, bytes);
  const bool shared = sum_over_node(comm, 1) > 1;
  comm.run_phase("look for memory", [&] {
    if (const auto available = available_memory(shared); needed > available) {
      fail(ErrorKind::io,
           "the partitions need {} bytes of memory on this node, which has {} (in memory, /dev/shm "
           "or its cgroup); use more servers, or Place::disk",
           needed, available);
    }
  });
}

}  // namespace shardkeep
