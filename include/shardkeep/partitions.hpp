/// @file
/// Embedding tables that are larger than one machine.
#pragma once

#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <future>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <shardkeep/options.hpp>
#include <shardkeep/state.hpp>

namespace shardkeep {

/// Optimizer state that has `shape` for each row: none for one number, `{dim}` for a moment.
struct RowState {
  std::string name{};
  DType dtype = DType::float32;
  Shape shape{};
};

/// One embedding table.
struct EntityType {
  std::string name{};
  std::int64_t dim = 0;
  DType dtype = DType::float32;
  /// Of each partition. With one number the type is unpartitioned.
  std::vector<std::int64_t> rows{};
  std::vector<RowState> state{};
  /// The most optimizer state that a partition has as opaque bytes.
  std::int64_t max_opaque_bytes = 0;
  /// Fills the embeddings of rows that a version lacks, in a partition that has others. That comes
  /// about when a table gains rows or is cut anew. `first_row` counts through the whole table. Any
  /// thread may call it.
  std::function<void(std::int64_t first_row, std::span<std::byte> embeddings)> initialise{};
};

/// One partition's contents, in the caller's memory.
struct Partition {
  LocalTensor embeddings{};
  std::map<std::string, LocalTensor> state{};  ///< All of the type's `state`, or none.
  std::vector<std::byte> opaque{};
};

enum class Place { memory, disk };

/// The options of a `PartitionStore`.
struct StoreOptions {
  /// Where written partitions wait for their save.
  Place place = Place::memory;
  /// For memory: the ranks that hold it; by default all.
  std::vector<int> servers{};
  /// For memory: the most that each of them may take.
  std::int64_t memory_cap_bytes = std::numeric_limits<std::int64_t>::max();
  /// For memory: the size of the shards into which a partition is cut.
  std::int64_t shard_bytes = std::int64_t{8} << 20;
  /// For disk: a folder that all ranks share. The store has its `pending-partitions` to itself.
  std::filesystem::path folder = ".";
  /// Every rank logs the bytes, seconds and rate of each of its reads and writes.
  bool log_transfers = false;
  /// How long to wait for another rank.
  double timeout_seconds = 1800;
};

/// Partitions that any rank reads and writes on its own, and that a `State` saves and restores.
///
/// Only the constructor and `close` are collective. Any thread may make the other calls, given
/// `MPI_THREAD_MULTIPLE`. Those of one rank on one partition take effect in the order of the calls.
class PartitionStore {
 public:
  /// Collective. `comm` has the ranks of the Checkpointer or Reader. All give the same types and
  /// options.
  PartitionStore(MPI_Comm comm, std::vector<EntityType> types, const StoreOptions& options = {});
  PartitionStore(PartitionStore&&) noexcept;
  PartitionStore& operator=(PartitionStore&&) noexcept;
  /// Closes, unless an exception is on its way.
  ~PartitionStore();

  /// Local. Replaces a partition. It goes into the next version.
  void write(const std::string& entity, int part, const Partition& contents);
  /// Local. Gives first contents to a partition that has none, and returns whether it did. They can
  /// be read, do not count as a change, and are not saved.
  bool seed(const std::string& entity, int part, const Partition& contents);

  /// Local. Reads the latest completed write of any rank, or else the committed rows. If there is
  /// neither, it is `absent`.
  [[nodiscard]] Partition read(const std::string& entity, int part);
  /// Local. The same into `out`, whose tensors are filled in place, and allocated if it lacks them.
  /// `out.state` is emptied if the partition has none.
  void read(const std::string& entity, int part, Partition& out);
  /// Local. Like `read`, and empty in place of `absent`.
  [[nodiscard]] std::optional<Partition> maybe_read(const std::string& entity, int part);
  /// Local. Like `read`, and false in place of `absent`.
  [[nodiscard]] bool maybe_read(const std::string& entity, int part, Partition& out);

  /// Local. `write` on a thread. The tensors' memory must stay, untouched, until the future is
  /// ready. If a write fails, so does the next save, unless this rank has written that partition
  /// since.
  [[nodiscard]] std::future<void> write_async(const std::string& entity, int part,
                                              Partition contents);
  /// Local. `maybe_read` on a thread.
  [[nodiscard]] std::future<std::optional<Partition>> maybe_read_async(const std::string& entity,
                                                                       int part,
                                                                       Partition out = {});

  /// Local. A partition of zeros with all of its type's `state`, which owns its memory.
  [[nodiscard]] Partition allocate(const std::string& entity, int part) const;

  /// Collective. Waits for all transfers, and discards what is not committed.
  void close();

 private:
  friend struct Adapter<PartitionStore>;
  class Impl;
  [[nodiscard]] Impl& impl() const;

  std::unique_ptr<Impl> impl_;
};

/// `state.add("entities", store)` on all ranks. Each type becomes the component `entities.TYPE`.
template <>
struct Adapter<PartitionStore> {
  static void add_to(State& state, const std::string& name, PartitionStore& store);
};

}  // namespace shardkeep
