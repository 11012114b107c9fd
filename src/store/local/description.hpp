// All that a local save has beside its blocks. It lies in rank 0's slot, and in that slot's copies.
#pragma once

#include <span>

#include "store/tier.hpp"

namespace shardkeep {

struct Description {
  /// It has no files. A tensor's `offset_bytes` is the number of its first block, times their size.
  Manifest manifest;
  std::vector<std::string> own_names{};  ///< These two are for each tensor, as in a `SavePlan`.
  std::vector<int> twins{};
  std::vector<std::string> components{};
  bool carries_components = false;
  VersionDue due{};  ///< Of the save, or of its pending version.

  // Only rank 0 has these.
  std::string stats{};                   ///< The lines since the current version.
  std::int64_t pending_stats_bytes = 0;  ///< Of those, what goes with the label's pending version.
  Checksums checksums{};

  /// Lists the tensors, and numbers their blocks. A twin shares those of the tensor that it names.
  void list_tensors(std::span<const TensorLayout> layouts, std::span<const int> given_twins);
  [[nodiscard]] std::int64_t first_block(int tensor) const {
    return manifest.tensors[tensor].offset_bytes / manifest.block_bytes;
  }
  [[nodiscard]] std::int64_t blocks() const;
  [[nodiscard]] std::span<const std::uint64_t> checksums_of(int tensor) const;

  [[nodiscard]] std::string bytes() const;
  /// Validates every field. Anything wrong is `damaged`.
  [[nodiscard]] static Description parse(std::string_view bytes);

  static auto fields(auto& self) {
    return std::tie(self.manifest, self.own_names, self.twins, self.components,
                    self.carries_components, self.due);
  }

 private:
  void number_blocks();
};

}  // namespace shardkeep
