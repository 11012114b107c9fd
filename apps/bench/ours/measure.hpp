// Clocks and counters, over all ranks.
#pragma once

#include <fmt/format.h>
#include <mpi.h>

#include <ctime>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>

namespace bench {

namespace fs = std::filesystem;
using Figures = std::map<std::string, double>;

inline int rank() {
  int mine = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &mine);
  return mine;
}

inline int ranks() {
  int all = 1;
  MPI_Comm_size(MPI_COMM_WORLD, &all);
  return all;
}

inline double over_ranks(double value, MPI_Op operation) {
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, operation, MPI_COMM_WORLD);
  return value;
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

inline double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

/// The seconds of the slowest rank, and the CPU seconds of all together.
template <class Work>
Figures timed(Work work) {
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  const double cpu_start = cpu_seconds();
  work();
  const double cpu = cpu_seconds() - cpu_start;
  return {{"", over_ranks(MPI_Wtime() - start, MPI_MAX)}, {"CPU", over_ranks(cpu, MPI_SUM)}};
}

/// The same, and what all ranks have read (`rchar:`) or written (`wchar:`) in units of `bytes`.
template <class Work>
Figures timed_io(const std::string& label, std::int64_t bytes, Work work) {
  const double before = process_figure("/proc/self/io", label);
  Figures figures = timed(work);
  figures["bytes"] = over_ranks(process_figure("/proc/self/io", label) - before, MPI_SUM) /
                     static_cast<double>(bytes);
  return figures;
}

/// By how many MiB the most affected rank's resident memory peaks above what it was.
template <class Work>
double extra_memory(Work work) {
  std::ofstream("/proc/self/clear_refs") << 5;
  const double before = process_figure("/proc/self/status", "VmRSS:");
  work();
  return over_ranks(process_figure("/proc/self/status", "VmHWM:") - before, MPI_MAX) / 1024;
}

}  // namespace bench
