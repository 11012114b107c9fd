#pragma once

#include <mpi.h>

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include <shardkeep/options.hpp>
#include <shardkeep/state.hpp>

namespace shardkeep {

/// Inspects and restores, with no write access and no lock.
class Reader {
 public:
  /// Collective. `address` is `RUN`, which means the version that is current at each call, or one
  /// of `RUN@42`, `RUN@step=900`, `RUN@epoch_3`, and the folder of a version or snapshot. `RUN` may
  /// be `s3://BUCKET/PREFIX`.
  Reader(MPI_Comm comm, const std::string& address, const ReaderOptions& options = {});
  /// Local, as are then all its calls. It is for this process alone, and needs no MPI.
  explicit Reader(const std::string& address, const ReaderOptions& options = {});
  Reader(Reader&&) noexcept;
  Reader& operator=(Reader&&) noexcept;
  ~Reader();

  /// Collective. Rank 0 reads the manifest and shares it. Empty if the run has never saved.
  [[nodiscard]] std::optional<VersionInfo> info();

  /// Collective. Loads the components that `state` has, and skips the others. Empty if the run has
  /// never saved, with a warning if there is no run; a version that is named and does not exist is
  /// an error. If none is named and the current one is damaged, the newest whole one is loaded.
  std::optional<Restored> restore(const State& state, const Load& load = {});

  /// Collective. Checks every stored byte. The ranks share the work, and `progress` hears of this
  /// rank's.
  [[nodiscard]] Verification verify(const Progress& progress = {});

  /// Collective. Waits for a current version above the one that this Reader last waited for or
  /// restored, and from then on means that version. Empty if none comes in time.
  [[nodiscard]] std::optional<Version> wait_for_newer(std::chrono::duration<double> timeout);

  /// Collective, and needs write access. The same for the oldest such version that is not
  /// abandoned, so a loop visits them all in order. From the first call on, even before the run
  /// exists, the version that was returned last and all later ones are held back from pruning. That
  /// ends with `unpin`, or `hold` after this Reader or its process has ended.
  [[nodiscard]] std::optional<Version> wait_for_next(
      std::chrono::duration<double> timeout,
      std::chrono::duration<double> hold = std::chrono::minutes(10));

  /// Collective, and needs write access. Keeps the version that was last waited for or restored
  /// from being pruned, until the pin expires, moves to another version, or is removed. A version
  /// that is pruned already is `absent`.
  void pin(std::chrono::duration<double> expiry);
  /// Collective, and needs write access. Removes the pin, and the hold of `wait_for_next`.
  void unpin();
  /// Collective, and needs write access. Adds to the metrics of that same version, which count for
  /// `Keep::best`.
  void attach_metrics(const Json& metrics);

 private:
  class Impl;
  [[nodiscard]] Impl& impl() const;

  std::unique_ptr<Impl> impl_;
};

}  // namespace shardkeep
