#pragma once

#include <vector>

#include "partitions/window.hpp"

namespace shardkeep {

enum class Access { read, write };

/// What waits for one partition.
struct Entry {
  enum class Status : std::int64_t {
    empty,
    seeded,
    written,
    saved,  ///< It is what the committed version has, and is quicker to read.
  };

  Status status = Status::empty;
  std::int64_t generation = 0;  ///< Rises with each write, and never starts over.
  std::int64_t has_state = 0;
  std::int64_t opaque_bytes = 0;
};

/// An entry and a lock for each partition of a store, in a window of rank 0. Partitions are known
/// by their `part_id`, which counts through all entity types.
class Directory {
 public:
  /// Collective.
  Directory(Comm& comm, int all_parts, double timeout_seconds);
  void close() { window_.close(); }

  /// Many readers or one writer. A writer that waits keeps new readers out.
  class Lock {
   public:
    Lock(Directory& directory, int part_id, Access access);
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock();

   private:
    std::int64_t add(std::int64_t amount);

    Window& window_;
    std::int64_t offset_;
    std::int64_t weight_;
  };

  /// The caller has the locks, or all ranks have paused.
  [[nodiscard]] std::vector<Entry> get(int first_part_id, int count);
  void put(int first_part_id, std::span<const Entry> entries);

 private:
  Window window_;
  std::int64_t locks_offset_;
  double timeout_seconds_;
};

}  // namespace shardkeep
