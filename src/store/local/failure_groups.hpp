#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

namespace shardkeep {

/// Where a rank keeps its slots.
struct SlotSite {
  std::optional<std::uint64_t> folder;  ///< Empty if it has none.
  std::uint64_t host = 0;

  static auto fields(auto& self) { return std::tie(self.folder, self.host); }
};

/// The ranks that share a folder, and so fail together. A pure function of their sites.
class FailureGroups {
 public:
  FailureGroups() = default;
  /// `sites` are in rank order.
  explicit FailureGroups(std::span<const SlotSite> sites);

  [[nodiscard]] int size() const { return static_cast<int>(groups_.size()); }
  /// -1 for a rank without a folder.
  [[nodiscard]] int group_of(int rank) const { return group_of_[rank]; }
  /// In rising order.
  [[nodiscard]] const std::vector<int>& members(int group) const { return groups_[group].members; }
  /// The member of a group whose turn it is, starting over after the last.
  [[nodiscard]] int member(int group, std::int64_t turn) const {
    return members(group)[turn % std::ssize(members(group))];
  }

  /// The ranks that keep copies of a rank's slot: each in another group, and on another host while
  /// there is one. There are fewer than `copies` only if the groups run out.
  [[nodiscard]] std::vector<int> partners_of(int rank, int copies) const;
  /// The ranks whose partner this one is, in rising order.
  [[nodiscard]] std::vector<int> protected_by(int rank, int copies) const;

 private:
  struct Group {
    std::vector<int> members;
    int host = 0;
    int place_on_host = 0;
  };

  [[nodiscard]] std::vector<int> partner_groups(int group, int copies) const;

  std::vector<Group> groups_;  // Neighbours are on different hosts where they can be.
  std::vector<int> group_of_;
  int hosts_ = 0;
};

}  // namespace shardkeep
