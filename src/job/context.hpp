#pragma once

#include "base/file.hpp"
#include "base/log.hpp"
#include "engine/transfer.hpp"
#include "policy/batch_job.hpp"

namespace shardkeep {

/// What the parts of one Checkpointer share.
struct Context {
  /// Collective. Options that are out of range, or differ between ranks, are `misuse`.
  Context(MPI_Comm parent, const fs::path& run, Options given);

  /// Calls `Hooks::on_failure`, and does not throw.
  void tell_failure(const Error& error) const;

  Options options;
  Comm comm;  ///< The caller's thread's.
  Log log;
  Scratch scratch;
  BatchJob batch_job;           ///< On rank 0.
  bool threads = false;         ///< Whether all ranks have `MPI_THREAD_MULTIPLE`.
  bool hdf5_has_lock = false;   ///< Whether HDF5 is thread-safe on all ranks.
  bool has_local_tier = false;  ///< Whether any rank has a `Local::dir`.
};

}  // namespace shardkeep
