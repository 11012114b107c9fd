#pragma once

#include "catalog/local_stats.hpp"
#include "engine/restore.hpp"
#include "job/open_run.hpp"
#include "store/local/local_tier.hpp"

namespace shardkeep {

/// The local saves of the run that a job has open: which of them count, and which one the state
/// came from. Without `Options::local` it does nothing. The I/O thread has it during a background
/// save.
class LocalSaves {
 public:
  /// What a local save has that the run folder lacks.
  struct Unsaved {
    VersionDue due;
    std::string stats;  ///< On rank 0, as `LocalStats` has shortened them.
    bool lacks_copies = false;
  };
  struct Found {
    LocalLabel label;
    std::shared_ptr<SlotSource> source;
    std::optional<Unsaved> unsaved;  ///< Empty if it went on to become the current version.
  };

  /// Collective.
  LocalSaves(Context& context, OpenRun& run);

  /// Null without `Options::local`.
  [[nodiscard]] LocalTier* tier() { return tier_ ? &*tier_ : nullptr; }
  /// Null without `Options::local`, and on every rank but 0.
  [[nodiscard]] LocalLineage* lineage() { return lineage_ ? &*lineage_ : nullptr; }
  /// The same.
  [[nodiscard]] LocalStats* stats() { return stats_ ? &*stats_ : nullptr; }

  /// Collective. Whether some host has a slot of a save that counts, whole or not.
  [[nodiscard]] bool has_any();
  /// Collective. The same, of the save that became the current version.
  [[nodiscard]] bool has_current();
  /// Collective. Removes all slots, and their stats.
  void free();

  /// Collective. Gives `use` the newest save that counts and is whole, and then the next for as
  /// long as it throws `damaged`. With `check`, each is read once before. If none does, it logs
  /// why.
  std::optional<Found> use_newest(bool check, const std::function<void(const Found&)>& use);
  /// Collective. Nothing if there is no such save.
  [[nodiscard]] std::optional<Restored> restore(const State& state, Selection selection);
  /// Of the last restore, unless that came from a version or equals one.
  [[nodiscard]] const std::optional<Unsaved>& unsaved() const { return unsaved_; }
  /// Whether a restore has found that the slots hold no step that the run folder lacks.
  [[nodiscard]] bool is_redundant() const { return is_redundant_; }

 private:
  /// Collective. Throws `damaged`.
  [[nodiscard]] Found open(const LocalLabel& label, const std::string& current_id, bool check);
  /// Collective. `damaged` if the state has a component that only the current version can give it.
  void require_components(const State& state, const Description& description);

  Context& context_;
  OpenRun& run_;
  std::optional<LocalTier> tier_;
  std::optional<LocalLineage> lineage_;
  std::optional<LocalStats> stats_;
  std::vector<LocalLabel> candidates_;  // The save that was last tried, and the older ones.
  bool passed_over_work_ = false;       // In the last search, on rank 0.
  std::optional<Unsaved> unsaved_;
  bool is_redundant_ = false;
};

}  // namespace shardkeep
