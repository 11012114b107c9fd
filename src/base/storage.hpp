#pragma once

#include <memory>
#include <utility>

#include "base/buffer.hpp"
#include "base/file.hpp"

namespace shardkeep {

/// Stored bytes that are read by offset. Any thread may read them.
class Blob {
 public:
  struct Traits {
    std::int64_t request_bytes = 0;  ///< What to fetch at once,
    int parallel_requests = 1;       ///< and how many of those side by side.
    int attempts = 1;  ///< More than one if bytes may change on their way, or be stale.
  };

  Blob() = default;
  Blob(const Blob&) = delete;
  Blob& operator=(const Blob&) = delete;
  virtual ~Blob() = default;

  [[nodiscard]] virtual std::int64_t size() = 0;
  /// Fills `out`. A blob that ends too early is `damaged`.
  virtual void read(std::int64_t offset, std::span<std::byte> out) = 0;
  /// As `File::read_to_check`.
  virtual std::span<const std::byte> read_to_check(std::int64_t offset, std::span<std::byte> out) {
    read(offset, out);
    return out;
  }

  [[nodiscard]] virtual Traits traits() const = 0;
  /// Before another attempt at bytes that were wrong.
  virtual void distrust_cached() {}
  /// Whether reading here takes no more than a copy, so that fetching ahead would only add one.
  [[nodiscard]] virtual bool is_cached(std::int64_t /*offset*/) { return false; }
  /// Like `read`, into any place in `memory` that suits it.
  [[nodiscard]] virtual std::span<const std::byte> fetch(std::int64_t offset, std::int64_t bytes,
                                                         Buffer& memory) {
    read(offset, memory.get(bytes));
    return memory.get(bytes);
  }
};

/// Where a run is read from: a file system, or a bucket.
class Storage {
 public:
  Storage() = default;
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  virtual ~Storage() = default;

  [[nodiscard]] virtual bool is_remote() const = 0;
  /// As `read_file` and `names_in`.
  [[nodiscard]] virtual std::optional<std::string> read(const fs::path& path,
                                                        std::int64_t limit_bytes) const = 0;
  [[nodiscard]] virtual std::vector<std::string> list(const fs::path& folder) const = 0;
  [[nodiscard]] virtual bool has_file(const fs::path& path) const = 0;
  /// Whether the folder of a version or snapshot is there.
  [[nodiscard]] virtual bool has_folder(const fs::path& folder) const = 0;
  /// A file that does not exist is `absent` now, or `damaged` when it is read.
  [[nodiscard]] virtual std::unique_ptr<Blob> open(const fs::path& path) const = 0;
};

using StoragePtr = std::shared_ptr<const Storage>;

[[nodiscard]] StoragePtr file_system();

}  // namespace shardkeep
