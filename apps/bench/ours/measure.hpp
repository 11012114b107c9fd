// Clocks and counters, over all ranks.
#pragma once

#include <fcntl.h>
#include <fmt/format.h>
#include <mpi.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>

namespace bench {

namespace fs = std::filesystem;

inline int rank() {
  int mine = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &mine);
  return mine;
}

inline double over_ranks(double value, MPI_Op operation) {
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, operation, MPI_COMM_WORLD);
  return value;
}

/// The seconds of the slowest rank.
template <class Work>
double timed(Work work) {
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  work();
  return over_ranks(MPI_Wtime() - start, MPI_MAX);
}

inline void report(const std::string& who, const std::string& what, double value) {
  if (rank() == 0) fmt::println(R"({{"who": "{}", "what": "{}", "value": {}}})", who, what, value);
}

/// A number from a file such as /proc/self/io.
inline double process_figure(const char* file, const std::string& label) {
  std::ifstream in(file);
  double value = 0;
  for (std::string word; in >> word;) {
    if (word == label && in >> value) return value;
  }
  throw std::runtime_error(fmt::format("{} has no {}", file, label));
}

inline double bytes_written() {
  return over_ranks(process_figure("/proc/self/io", "wchar:"), MPI_SUM);
}
inline double bytes_read() {
  return over_ranks(process_figure("/proc/self/io", "rchar:"), MPI_SUM);
}

/// By how many MiB the most affected rank's resident memory peaks above what it was.
template <class Work>
double extra_memory(Work work) {
  std::ofstream("/proc/self/clear_refs") << 5;
  const double before = process_figure("/proc/self/status", "VmRSS:");
  work();
  return over_ranks(process_figure("/proc/self/status", "VmHWM:") - before, MPI_MAX) / 1024;
}

/// Removes a path, and lets the file system finish with that before anything is timed.
inline void remove_and_settle(const fs::path& path) {
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank() == 0) {
    fs::remove_all(path);
    sync();
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

inline void drop_from_cache(const fs::path& folder) {
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_regular_file() || entry.path().extension() == ".lock") continue;
    const int file = open(entry.path().c_str(), O_RDONLY);
    posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    close(file);
  }
}

}  // namespace bench
