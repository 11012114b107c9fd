#pragma once

#include <map>

#include "store/local/description.hpp"
#include "store/local/slot.hpp"

namespace shardkeep {

/// The slots in which one rank keeps one save.
struct SlotSet {
  OpenSlot own;
  std::vector<int> partners;       ///< The ranks that get a copy of that.
  std::map<int, OpenSlot> copies;  ///< By the rank that sends it.
};

/// Puts this rank's blocks into its slot, which must be open. Those that lie there stay, and the
/// others are appended.
class SlotSink : public Transaction {
 public:
  /// `description` must list the tensors, and rank 0's is stored. The slot must have room for the
  /// blocks that are appended from `append_offset` on.
  SlotSink(Comm& comm, SlotSet& slots, std::int64_t append_offset, Description description)
      : comm_(comm), slots_(slots), end_(append_offset), description_(std::move(description)) {}

  [[nodiscard]] bool wants(int tensor) const override { return description_.twins[tensor] < 0; }
  void write(const std::vector<Block>& blocks) override;
  void finish(const std::vector<Checksums>& checksums) override;

 protected:
  /// Collective. Trades copies with the partners, and seals all.
  void seal(const LocalLabel& label);
  [[nodiscard]] Description& description() { return description_; }
  /// As they lie in the slot, in the order in which they came.
  [[nodiscard]] const std::vector<Block>& blocks() const { return blocks_; }

 private:
  Comm& comm_;
  SlotSet& slots_;
  std::int64_t end_;
  Description description_;
  std::vector<Block> blocks_;
  std::vector<SlotEntry> index_;
};

}  // namespace shardkeep
