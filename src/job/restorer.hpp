#pragma once

#include <optional>

#include <shardkeep/state.hpp>

#include "catalog/run_writer.hpp"
#include "job/fallback.hpp"
#include "store/s3/remote_run.hpp"

namespace shardkeep {

/// Decides between a resume, a warm start and a fresh start, and carries it out.
struct Restorer {
  Comm& comm;
  const Options& options;
  RunWriter* writer;                       ///< Rank 0's, and null on the others.
  const std::optional<RemoteRun>& bucket;  ///< `Options::load_from`.
  Scratch& scratch;
  const Log& log;
  std::function<void()> before_loading;

  /// Collective.
  [[nodiscard]] std::optional<Restored> run(const State& state, const Resume& resume) const;

 private:
  [[nodiscard]] std::optional<Restored> resume_own(const State& state, const Load& load) const;
  [[nodiscard]] Restored warm_start(const State& state, const WarmStart& start) const;
  /// On rank 0. Makes the run's current version the one that was restored.
  void record(const Found& found) const;
  void report(const Restored& restored) const;
};

}  // namespace shardkeep
