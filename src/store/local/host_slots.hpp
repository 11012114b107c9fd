#pragma once

#include <array>

#include "store/local/slot_folder.hpp"
#include "store/local/slot_sink.hpp"
#include "store/local/slot_source.hpp"

namespace shardkeep {

/// The slots that a run has on the hosts of a job. No one rank can see them all.
class HostSlots {
 public:
  /// Collective. Finds out which ranks share a folder. `dir` is each rank's own, and may be empty
  /// or unusable. `run` is null but on rank 0.
  HostSlots(Comm& comm, const fs::path& dir, int copies, const Catalog* run, Log log);
  HostSlots(const HostSlots&) = delete;
  HostSlots& operator=(const HostSlots&) = delete;

  /// Why the first rank that has no folder has none; otherwise nothing.
  [[nodiscard]] const std::optional<Error>& problem() const { return problem_; }
  /// How many folders a save reaches.
  [[nodiscard]] int reach() const { return std::min(1 + copies_, groups_.size()); }

  /// Collective. Rank 0 gets each save of which any rank sees a slot, the latest first.
  [[nodiscard]] std::vector<LocalLabel> list(Comm& comm) const;
  /// Collective. See `SlotSource`.
  [[nodiscard]] std::shared_ptr<SlotSource> open(Comm& comm, const LocalLabel& save,
                                                 bool check) const;

  /// Collective. Opens the slots that do not hold the kept save, with `bytes` for this rank's own.
  [[nodiscard]] SlotSet& reserve(Comm& comm, std::int64_t bytes);
  /// Those slots now hold a whole save, which becomes the kept one.
  void note_sealed(const std::string& id);

  // These are local, and all ranks call them.

  /// The state is that of this save, or with an empty id of none.
  void keep(const std::string& id) { kept_ = id; }
  /// Removes all slots but those of the kept save.
  void prune();
  /// Removes all. A later save starts afresh.
  void free();

 private:
  [[nodiscard]] std::vector<SealedSlot> sealed(std::vector<std::string>& problems) const;
  void remove_others();

  struct Turn {
    std::optional<SlotSet> slots;
    std::string id;  // Of the save that they hold whole.
  };

  int copies_;
  Log log_;
  std::string job_;
  std::optional<SlotFolder> folder_;
  std::optional<Error> problem_;
  FailureGroups groups_;
  std::array<Turn, 2> turns_;
  int turn_ = 0;
  std::string kept_;
  bool may_have_others_ = true;  // Slots that earlier jobs have left.
};

}  // namespace shardkeep
