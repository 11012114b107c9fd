#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/buffer.hpp"
#include "layout/region.hpp"

namespace shardkeep {

/// Where the shards of each partition lie in the servers' memory. They go round the servers, from a
/// first one that is spaced evenly over the partitions of an entity type.
class ShardMap {
 public:
  /// `tables` has, for each entity type, the bytes of each partition.
  ShardMap(const std::vector<std::vector<std::int64_t>>& tables, int servers,
           std::int64_t shard_bytes)
      : shard_bytes_(shard_bytes), used_(servers) {
    for (std::int64_t table = 0; table < std::ssize(tables); ++table) {
      for (std::int64_t part = 0; const auto bytes : tables[table]) {
        Placed& placed = placed_.emplace_back();
        placed.first = (table + part++ * servers / std::ssize(tables[table])) % servers;
        const auto whole = bytes / shard_bytes;
        for (std::int64_t turn = 0; turn < std::min<std::int64_t>(whole + 1, servers); ++turn) {
          auto& used = used_[(placed.first + turn) % servers];
          placed.starts.push_back(used);
          const auto mine = (whole - turn + servers - 1) / servers * shard_bytes +
                            (turn == whole % servers ? bytes % shard_bytes : 0);
          used += round_up(mine, bytes < 1 << 16 ? 64 : 4096);
        }
      }
    }
  }

  [[nodiscard]] std::int64_t bytes_on(int server) const { return used_[server]; }

  /// Calls `visit(server, offset there, bytes of the partition)` for each shard's part of `bytes`.
  template <class Visit>
  void for_each_shard(int part_id, Range bytes, Visit visit) const {
    const auto servers = std::ssize(used_);
    for (auto at = bytes.begin; at < bytes.end;) {
      const auto shard = at / shard_bytes_;
      const auto size = std::min(bytes.end - at, shard_bytes_ - at % shard_bytes_);
      visit(static_cast<int>((placed_[part_id].first + shard) % servers),
            placed_[part_id].starts[shard % servers] + shard / servers * shard_bytes_ +
                at % shard_bytes_,
            Range{at, at + size});
      at += size;
    }
  }

 private:
  struct Placed {
    std::int64_t first = 0;
    std::vector<std::int64_t> starts;  // On the first server, the next, and so on.
  };

  std::int64_t shard_bytes_;
  std::vector<std::int64_t> used_;
  std::vector<Placed> placed_;
};

}  // namespace shardkeep
