#pragma once

#include <map>

#include "base/log.hpp"
#include "comm/comm.hpp"
#include "store/local/description.hpp"
#include "store/local/failure_groups.hpp"
#include "store/local/slot.hpp"

namespace shardkeep {

/// One local save, in the slots of all hosts. A rank reads the blocks that its own folder has. The
/// others come from a peer at the start of their round, and are `damaged` if no peer has them.
class SlotSource final : public BlockSource {
 public:
  /// Collective. `slots` are those of the save that this rank sees. With `check`, all their blocks
  /// are read now, and those that are damaged are left out. A save without a description is
  /// `damaged`. `groups` must outlive it.
  SlotSource(Comm& comm, const FailureGroups& groups, const LocalLabel& label,
             std::vector<SealedSlot> slots, bool check, const Log& log);

  [[nodiscard]] const Manifest& info() const override { return description_.manifest; }
  Blob& open(int /*tensor*/) override { return *blob_; }
  /// On rank 0.
  [[nodiscard]] std::vector<Checksums> checksums(std::span<const int> tensors) override;
  [[nodiscard]] ErrorSite site_of(int tensor) const override;
  void expect(Comm& comm, const std::vector<Round>& rounds, std::span<const int> tensors) override;
  void start_round(Comm& comm, int round) override;

  [[nodiscard]] const Description& description() const { return description_; }
  /// How many folders have the block that the fewest have. It is 0 unless the save is whole.
  [[nodiscard]] int least_copies() const { return least_copies_; }
  /// A rank that can read a block of a tensor by itself, or -1.
  [[nodiscard]] int reader_of(int tensor, std::int64_t offset_bytes) const {
    return server_of(number_of(tensor, offset_bytes));
  }

 private:
  class Blocks;
  struct Stored {
    const SealedSlot* slot = nullptr;
    SlotEntry entry;
  };
  struct Request {
    int round = 0;
    std::int64_t block = 0;
    int reader = 0;
    std::int64_t bytes = 0;

    auto operator<=>(const Request&) const = default;
    static auto fields(auto& self) {
      return std::tie(self.round, self.block, self.reader, self.bytes);
    }
  };

  /// These three are collective.
  void read_indexes(Comm& comm, bool check, std::vector<std::string>& problems);
  void share_description(Comm& comm, const LocalLabel& label, std::vector<std::string>& problems);
  void share_holders(Comm& comm);
  [[nodiscard]] std::int64_t number_of(int tensor, std::int64_t offset_bytes) const {
    return description_.first_block(tensor) + offset_bytes / info().block_bytes;
  }
  [[nodiscard]] int server_of(std::int64_t block) const;

  const FailureGroups& groups_;
  int group_;
  bool leads_group_;
  std::vector<SealedSlot> slots_;
  std::map<std::int64_t, Stored> here_;  // By block.
  Description description_;
  std::vector<int> holders_;  // For each block a group that has it, or -1.
  int least_copies_ = 0;

  std::vector<Request> asked_;  // Both are sorted, which is an order that all ranks share.
  std::vector<Request> served_;
  std::span<std::byte> staging_;
  std::span<std::byte> arrivals_;
  Buffer memory_;
  std::map<std::int64_t, std::span<const std::byte>> arrived_;  // In this round.
  std::shared_ptr<Blob> blob_;
};

/// Collective. Rank 0 warns of the slots that the ranks could not use.
void warn_of_slots(Comm& comm, std::vector<std::string> problems, const Log& log);

}  // namespace shardkeep
