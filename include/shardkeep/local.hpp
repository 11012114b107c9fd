/// @file
/// What a job leaves in its local tier when it is killed. See `Local` in options.hpp.
#pragma once

#include <mpi.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include <shardkeep/options.hpp>

namespace shardkeep {

/// What one host has of one local save.
struct LocalSave {
  std::int64_t step = 0;
  Version parent = 0;  ///< The version that was current, or 0.
  double time_seconds = 0;
  int ranks = 0;
  std::vector<int> held{};  ///< The ranks whose slots are here, as their own or as copies.
};

/// What one host has of one run.
struct LocalRun {
  std::string run{};
  std::string folder{};
  std::int64_t bytes = 0;
  bool in_use = false;
  std::vector<LocalSave> saves{};  ///< The latest first.
  bool freed = false;              ///< By `free_local`.
};

/// This user's slots under `dir`: of one run, or with an empty path of all. It needs no MPI.
[[nodiscard]] std::vector<LocalRun> list_local(const std::filesystem::path& dir,
                                               const std::filesystem::path& run = {});

/// Needs no MPI. Removes those of them that are not in use, and returns what `list_local` did
/// before. Without `force`, it keeps those with a step that their run lacks or has damaged.
std::vector<LocalRun> free_local(const std::filesystem::path& dir,
                                 const std::filesystem::path& run = {}, bool force = false);

/// Collective, over ranks that between them see the slots. Makes the local save that a restore
/// would take the run's current version, and frees the slots. `absent` if the run has that whole.
Version commit_local(MPI_Comm comm, const std::filesystem::path& dir,
                     const std::filesystem::path& run, const Transfer& transfer = {});

}  // namespace shardkeep
