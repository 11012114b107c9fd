#include <numeric>
#include <set>

#include "partitions/shards.hpp"
#include "partitions/staging.hpp"
#include "partitions/window.hpp"

namespace shardkeep {
namespace {

class MemoryStaging final : public PartitionStaging {
 public:
  MemoryStaging(Comm& comm, ShardMap shards, std::vector<int> servers, std::int64_t own_bytes)
      : shards_(std::move(shards)), servers_(std::move(servers)), window_(comm, own_bytes) {}

  void put(Item item, std::span<const Extent> extents) override {
    try {
      for (const auto& [offset, bytes] : extents) {
        shards_.for_each_shard(item.part_id, {offset, offset + std::ssize(bytes)},
                               [&](int server, std::int64_t there, Range part) {
                                 window_.put(servers_[server], there,
                                             bytes.subspan(part.begin - offset, part.size()));
                               });
      }
      window_.flush();
    } catch (const Error& error) {
      abort_job(error.what());  // The partition is torn, and must never be read or saved.
    }
  }

  void get(Item item, std::int64_t offset, std::span<std::byte> out) override {
    shards_.for_each_shard(item.part_id, {offset, offset + std::ssize(out)},
                           [&](int server, std::int64_t there, Range part) {
                             window_.get(servers_[server], there,
                                         out.subspan(part.begin - offset, part.size()));
                           });
    window_.flush();
  }

  void drop(Item) noexcept override {}
  [[nodiscard]] bool keeps_saved() const override { return true; }
  void close() override { window_.close(); }

 private:
  ShardMap shards_;
  std::vector<int> servers_;
  Window window_;
};

}  // namespace

std::unique_ptr<PartitionStaging> memory_staging(
    Comm& comm, const std::vector<std::vector<std::int64_t>>& tables, const StoreOptions& options) {
  std::vector<int> servers = options.servers;
  if (servers.empty()) {
    servers.resize(comm.size());
    std::iota(servers.begin(), servers.end(), 0);
  }
  std::optional<ShardMap> shards;
  std::int64_t own_bytes = 0;
  comm.run_phase("place the shards", [&] {
    const std::set distinct(servers.begin(), servers.end());
    if (distinct.size() != servers.size() || *distinct.begin() < 0 ||
        *distinct.rbegin() >= comm.size()) {
      fail(ErrorKind::misuse, "the servers must be distinct ranks below {}", comm.size());
    }
    if (options.shard_bytes < 1) fail(ErrorKind::misuse, "shard_bytes must be positive");
    shards.emplace(tables, static_cast<int>(servers.size()), options.shard_bytes);
    std::int64_t most = 0;
    for (int server = 0; server < std::ssize(servers); ++server) {
      most = std::max(most, shards->bytes_on(server));
      if (servers[server] == comm.rank()) own_bytes = shards->bytes_on(server);
    }
    if (most > options.memory_cap_bytes) {
      fail(ErrorKind::misuse,
           "the partitions need {} bytes on a server, and memory_cap_bytes is {}", most,
           options.memory_cap_bytes);
    }
  });
  require_memory(comm, own_bytes);
  return std::make_unique<MemoryStaging>(comm, std::move(*shards), std::move(servers), own_bytes);
}

}  // namespace shardkeep
