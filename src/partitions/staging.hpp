#pragma once

#include <memory>
#include <span>
#include <vector>

#include <shardkeep/partitions.hpp>

#include "base/file.hpp"
#include "comm/comm.hpp"

namespace shardkeep {

/// Where written partitions wait. The caller has the partition's lock.
class PartitionStaging {
 public:
  struct Item {
    int part_id = 0;
    std::int64_t generation = 0;
  };

  PartitionStaging() = default;
  PartitionStaging(const PartitionStaging&) = delete;
  PartitionStaging& operator=(const PartitionStaging&) = delete;
  virtual ~PartitionStaging() = default;

  /// If it fails, the partition's earlier generation is still whole.
  virtual void put(Item item, std::span<const Extent> extents) = 0;
  virtual void get(Item item, std::int64_t offset, std::span<std::byte> out) = 0;
  /// Frees a generation that is no longer needed.
  virtual void drop(Item item) noexcept = 0;
  /// Whether it costs nothing to keep a partition that has been saved.
  [[nodiscard]] virtual bool keeps_saved() const = 0;
  /// Collective.
  virtual void close() = 0;
};

/// Collective. `tables` has, for each entity type, the bytes of each partition.
[[nodiscard]] std::unique_ptr<PartitionStaging> memory_staging(
    Comm& comm, const std::vector<std::vector<std::int64_t>>& tables, const StoreOptions& options);
/// Collective. Clears what a crash has left.
[[nodiscard]] std::unique_ptr<PartitionStaging> disk_staging(Comm& comm,
                                                             const std::filesystem::path& folder);

}  // namespace shardkeep
