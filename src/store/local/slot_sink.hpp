#pragma once

#include <map>

#include "comm/comm.hpp"
#include "store/block_sink.hpp"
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
/// others are appended. `finish` trades copies with the partners, and seals all.
class SlotSink final : public BlockSink {
 public:
  /// `description` must list the tensors, and rank 0's is stored. The slot must have room for the
  /// blocks that are appended from `append_offset` on.
  SlotSink(Comm& comm, SlotSet& slots, std::int64_t append_offset, LocalLabel label,
           Description description);

  [[nodiscard]] bool wants(int tensor) const override { return description_.twins[tensor] < 0; }
  [[nodiscard]] std::optional<std::int64_t> alignment_of(int) const override { return {}; }
  void write(const std::vector<Block>& blocks) override;
  void flush() override {}
  void finish(const std::vector<Checksums>& checksums) override;

  /// In the order in which the blocks came.
  [[nodiscard]] const std::vector<SlotEntry>& index() const { return index_; }
  /// Whether all ranks have all their blocks in their slots, even if `finish` has failed.
  [[nodiscard]] bool is_filled() const { return is_filled_; }

 private:
  Comm& comm_;
  SlotSet& slots_;
  std::int64_t end_;
  LocalLabel label_;
  Description description_;
  std::vector<SlotEntry> index_;
  bool is_filled_ = false;
};

}  // namespace shardkeep
