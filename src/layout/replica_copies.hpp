// A tensor whose replicas differ is stored as its lowest holders have it. Beside it lies a second
// tensor, its copies, which has what each rank holds, in rank order. See docs/format.md.
#pragma once

#include <map>

#include "layout/tensor_layout.hpp"

namespace shardkeep {

[[nodiscard]] bool has_replicas(const TensorLayout& layout);

/// Leaves each tile to its lowest holder.
void keep_lowest_holders(TensorLayout& layout);

struct ReplicaCopies {
  /// Its key has the tensor's, and a digest of who holds what.
  TensorLayout layout;
  /// Where each of one rank's regions of the tensor lies among the copies.
  std::map<Region, Region> places;
};

[[nodiscard]] ReplicaCopies copies_of(const TensorLayout& layout, int rank);

/// The stored copies of a tensor, or null if its replicas were equal.
[[nodiscard]] const TensorInfo* stored_copies(const VersionInfo& version, const TensorKey& key);

/// Starts the name of the value that has each rank's copy of a value, and that of a tensor's
/// copies.
inline constexpr const char* copies_prefix = ".hints/replicas/";

[[nodiscard]] bool are_copies(const TensorKey& key);
/// Whether these are the copies of a buffer, for which the lowest rank's may stand.
[[nodiscard]] bool are_copies_of_buffer(const TensorKey& key);

/// Those whose replicas differed, other than buffers: of one component, or of all if it is empty.
[[nodiscard]] std::vector<std::string> drifted_tensors(const VersionInfo& version,
                                                       const std::string& component);
/// For an export. Any such tensor is a `mismatch`.
void require_equal_replicas(const VersionInfo& version, const std::string& component);

}  // namespace shardkeep
