#pragma once

#include <mpi.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include <shardkeep/options.hpp>
#include <shardkeep/state.hpp>

namespace shardkeep {

/// The one writer of a run folder. Use it from one thread at a time.
///
/// All ranks make the collective calls in the same order, and get the same result or the same
/// `Error`. After an error the last committed version is whole and the Checkpointer can be used.
class Checkpointer {
 public:
  /// Collective. Creates the folder if need be, takes its lock, and clears what a crash left.
  /// `comm` is duplicated. MPI must be initialised, and is never finalised here.
  Checkpointer(MPI_Comm comm, const std::filesystem::path& run, Options options = {});
  Checkpointer(Checkpointer&&) noexcept;
  Checkpointer& operator=(Checkpointer&&) noexcept;
  /// Releases the run. It may run after `MPI_Finalize`.
  ~Checkpointer();

  /// Collective. Loads the current version into `state`, in place. The result is empty only if the
  /// run has never saved. Names, dtypes and shapes are checked before a tensor is touched.
  std::optional<Restored> restore(const State& state, const Load& load = {});

  /// Collective. Returns when the version is durable and current. `metrics` is rank 0's object.
  Version save(const State& state, std::int64_t step, const Json& metrics = {},
               const Notes& notes = {});

  /// Collective. Makes a version current and abandons those above it. Nothing is deleted until the
  /// next save, and no tensor changes until `restore`.
  void switch_to(Version version);

  /// Collective. Releases the run.
  void close();

  /// Local, and reads no file.
  [[nodiscard]] bool has_checkpoint() const;

 private:
  class Impl;
  [[nodiscard]] Impl& impl() const;

  std::unique_ptr<Impl> impl_;
};

}  // namespace shardkeep
