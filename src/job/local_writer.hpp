#pragma once

#include "job/local_saves.hpp"
#include "job/save_operation.hpp"
#include "job/slot_plan.hpp"

namespace shardkeep {

/// Takes saves into the local tier, one at a time. It has a communicator of its own, so it can do
/// so while a version is being written. Trouble with a slot is one warning, and ends that for the
/// job.
class LocalWriter {
 public:
  /// Collective.
  LocalWriter(Context& context, OpenRun& run, LocalSaves& saves);

  /// The same on all ranks, but while `seal` runs.
  [[nodiscard]] bool is_on() const { return on_; }

  /// Collective. Makes a slot the staging memory of a save that has been planned, and gives the
  /// order the plan for that. Returns false if there is none.
  [[nodiscard]] bool reserve(SaveOrder& order);
  [[nodiscard]] std::pair<const Capture*, std::span<std::byte>> staging() const {
    return {&plan_->capture, slots_->own.memory()};
  }
  /// Collective. It is for each version, once it is known whether that is `in_slot`.
  void start_version(const SaveOrder& order);
  /// Collective, on the thread that runs the save. Ends its capture, gathers its values, and makes
  /// it a local save. If it is to become a version, its order then reads the slot's blocks.
  void seal(SaveOperation& save);
  /// Frees the slots that no save will use again. No save may be in flight.
  void tidy(bool after_commit);

 private:
  /// The last save that was to become a version.
  struct Pending {
    LocalLabel label;
    VersionDue due;
    std::string stats;
  };

  void capture(SaveOperation& save);
  [[nodiscard]] Description describe(const SaveOrder& order);
  /// Collective. Gives the run's writer all its lines of stats again, for a version.
  void expand_stats(Comm& comm);
  void read_from_slot(SaveOrder& order, const std::vector<SlotEntry>& index);
  void give_up(const std::string& why);

  Context& context_;
  OpenRun& run_;
  LocalSaves& saves_;
  bool on_;
  bool has_sealed_ = false;
  std::optional<Comm> comm_;
  Scratch scratch_;
  SlotSet* slots_ = nullptr;
  Pending pending_;
  std::shared_ptr<const SavePlan> planned_;  // These three follow from it.
  std::shared_ptr<const SavePlan> into_slot_;
  std::optional<SlotPlan> plan_;
  std::shared_ptr<const SavePlan> whole_blocks_;
};

}  // namespace shardkeep
