#pragma once

#include <optional>

#include <shardkeep/state.hpp>

#include "job/local_saves.hpp"

namespace shardkeep {

/// Decides between a resume, a warm start and a fresh start, and carries it out.
struct Restorer {
  Context& context;
  OpenRun& run;
  LocalSaves& local;
  std::function<void()> before_loading;

  /// Collective.
  [[nodiscard]] std::optional<Restored> restore(const State& state, const Resume& resume) const;

 private:
  [[nodiscard]] std::optional<Restored> resume_own(const State& state, const Load& load) const;
  [[nodiscard]] std::optional<Restored> resume_version(const State& state,
                                                       const Selection& selection) const;
  [[nodiscard]] Restored warm_start(const State& state, const WarmStart& start) const;

  void report(const Restored& restored) const;
};

}  // namespace shardkeep
