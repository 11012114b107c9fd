#pragma once

#include "job/loading.hpp"
#include "job/open_run.hpp"

namespace shardkeep {

/// Decides between a resume, a warm start and a fresh start, and carries it out. It is for one
/// call.
struct Restorer {
  Context& context;
  OpenRun& run;
  std::function<void()> before_loading{};
  /// After a resume from a local save, what that has and the run folder lacks.
  std::optional<LocalTier::Unsaved> unsaved{};

  /// Collective.
  [[nodiscard]] std::optional<Restored> restore(const State& state, const Resume& resume);
  /// Collective. The save that a resume would take.
  [[nodiscard]] std::optional<VersionInfo> describe() const;

 private:
  [[nodiscard]] std::optional<Restored> resume_own(const State& state, const Load& load);
  [[nodiscard]] Restored warm_start(const State& state, const WarmStart& start) const;
  /// `damaged` if the state has a component that only the current version can give it.
  void require_components(const State& state, const Description& description) const;
  void report(const Restored& restored) const;
};

}  // namespace shardkeep
