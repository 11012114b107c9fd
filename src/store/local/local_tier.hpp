#pragma once

#include "catalog/local_stats.hpp"
#include "store/folder/run_folder.hpp"
#include "store/local/host_slots.hpp"
#include "store/local/slot_plan.hpp"

namespace shardkeep {

/// A run's local saves, which lie in the slots of its job's hosts. They are a cache: trouble with a
/// slot is one warning, and ends them for the job. `local_restore.cpp` reads, and `local_save.cpp`
/// writes. One thread uses it at a time. A call is collective if it takes a `Comm`.
class LocalTier final : public Tier {
 public:
  /// What a local save has that the run folder lacks.
  struct Unsaved {
    VersionDue due;
    std::string stats;  ///< On rank 0, as `LocalStats` has shortened them.
    bool lacks_copies = false;
  };

  LocalTier(Comm& comm, const Local& options, RunFolder& folder, const Log& log);

  /// Null on every rank but 0.
  [[nodiscard]] LocalLineage* lineage() { return lineage_ ? &*lineage_ : nullptr; }
  /// Whether some host has a slot of a save that counts, whole or not.
  [[nodiscard]] bool has_any(Comm& comm);
  /// The same, of the save that became the current version.
  [[nodiscard]] bool has_current(Comm& comm);

  /// The saves that count, the newest first. The calls below are about the last such list.
  [[nodiscard]] std::vector<Candidate> list(Comm& comm, const History& history) override;
  /// The result is a `SlotSource`.
  [[nodiscard]] std::shared_ptr<BlockSource> open(Comm& comm, const Candidate& save) override;
  /// Drops the first of the list, which is of no use.
  void skip(const std::string& why);
  /// Logs the saves that were skipped, if it has not said so before.
  void tell_skipped();
  /// The first of the list, if one is left, is about to be loaded, and may crash the job.
  void note_attempt();
  /// Nothing if the save went on to become the current version.
  [[nodiscard]] std::optional<Unsaved> unsaved_of(const BlockSource& source) const;
  /// For rank 0. What the current version has diverged by.
  [[nodiscard]] std::vector<std::string> diverged_before() const;
  void resume_from(Comm& comm, const Found& found) override;
  /// After a restore's search. If it has skipped all local saves, or has not looked at them, the
  /// job goes on from none.
  void end_search(Comm& comm, bool has_looked);
  /// Whether a restore has found that the slots hold no step that the run folder lacks.
  [[nodiscard]] bool is_redundant() const { return is_redundant_; }

  /// The same on all ranks, while no save is on its way into the slots.
  [[nodiscard]] bool takes_saves() const { return takes_saves_; }
  void give_up(const std::string& why);
  /// Gives the next save this rank's slot as its staging memory, or gives up. `plan` has no runs.
  [[nodiscard]] std::optional<StagingRoom> reserve(Comm& comm,
                                                   const std::shared_ptr<const SavePlan>& plan);
  /// It follows `reserve`.
  [[nodiscard]] std::unique_ptr<Transaction> begin(Comm& comm, const Captured& save) override;
  /// It is for each version, whether or not that goes through the slots.
  void note_version_start();
  /// No save is in flight any more. Frees what none will use again.
  void tidy(bool after_commit);
  /// Removes all slots, and their stats.
  void free(Comm& comm);

 private:
  class NewSave;
  /// A save in the slots that is on its way to become a version.
  struct PendingVersion {
    LocalLabel label;
    std::string snapshot;
    std::string stats;
  };

  void note_skipped(const LocalLabel& save, const std::string& why);

  RunFolder& folder_;
  Log log_;
  HostSlots slots_;
  std::optional<LocalLineage> lineage_;  // These two are on rank 0.
  std::optional<LocalStats> stats_;

  std::vector<LocalLabel> listed_;  // Without those that have been skipped.
  std::string current_id_;
  std::vector<std::string> skipped_;  // These three are on rank 0.
  bool skipped_work_ = false;
  std::optional<std::string> last_told_;
  bool is_redundant_ = false;

  bool takes_saves_;
  bool has_sealed_ = false;
  SlotSet* reserved_ = nullptr;
  std::shared_ptr<const SavePlan> planned_;
  SlotPlan plan_;  // It follows from that.
  std::optional<PendingVersion> pending_;
};

}  // namespace shardkeep
