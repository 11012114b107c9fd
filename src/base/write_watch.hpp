#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace shardkeep {

/// Notices any write of this process into some of its memory, by whatever code, and holds none up.
/// The kernel marks whole pages that are written. The ends that share a page with other memory are
/// remembered and compared.
class WriteWatch {
 public:
  using Memory = std::span<const std::byte>;

  /// Null if this memory cannot be watched: before Linux 6.7, where `userfaultfd` is forbidden, or
  /// if something else watches it. The memory must outlive the result.
  [[nodiscard]] static std::unique_ptr<WriteWatch> start(std::vector<Memory> watched);

  explicit WriteWatch(std::vector<Memory> watched);
  WriteWatch(const WriteWatch&) = delete;
  WriteWatch& operator=(const WriteWatch&) = delete;
  ~WriteWatch();

  /// The position of the first memory that has been written to.
  [[nodiscard]] std::optional<std::size_t> first_written() const;

 private:
  [[nodiscard]] bool protect();
  [[nodiscard]] bool is_unwritten(Memory pages) const;

  std::vector<Memory> watched_;
  std::vector<std::byte> ends_;
  std::vector<Memory> registered_;
  int faults_ = -1;
  int page_map_ = -1;
};

}  // namespace shardkeep
