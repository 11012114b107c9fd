#pragma once

#include "job/local_saves.hpp"
#include "job/save_operation.hpp"
#include "job/slot_plan.hpp"

namespace shardkeep {

/// Takes saves into the local tier. Trouble with a slot is one warning, and ends that for the job.
/// The I/O thread has it during a background save, and otherwise the caller's.
class LocalWriter {
 public:
  LocalWriter(Context& context, OpenRun& run, LocalSaves& saves);

  /// The same on all ranks.
  [[nodiscard]] bool is_on() const { return on_; }

  /// Collective. Makes a slot the staging memory of a save that has been planned. Returns false if
  /// there is none.
  [[nodiscard]] bool reserve(const SaveOrder& order);
  [[nodiscard]] std::pair<const Capture*, std::span<std::byte>> staging() const {
    return {&plan_->capture, slots_->own.memory()};
  }
  /// Collective. Makes a local save of what is in that slot, once the fence has passed. If it is to
  /// become a version, its order then reads the slot's blocks.
  void seal(Comm& comm, SaveOperation& save);
  /// A save is over. Frees the slots that no save will use again.
  void note_end(bool committed);

 private:
  [[nodiscard]] Description describe(const SaveOrder& order) const;
  void read_from_slot(SaveOrder& order, const std::vector<SlotEntry>& index);
  void give_up(const std::string& why);

  Context& context_;
  OpenRun& run_;
  LocalSaves& saves_;
  bool on_;
  bool has_sealed_ = false;
  SlotSet* slots_ = nullptr;
  std::shared_ptr<const SavePlan> planned_;  // These two follow from it.
  std::optional<SlotPlan> plan_;
  std::shared_ptr<const SavePlan> whole_blocks_;
};

}  // namespace shardkeep
