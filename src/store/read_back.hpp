#pragma once

#include <span>
#include <vector>

#include "base/file.hpp"

namespace shardkeep {

/// MPI-IO can drop a write and report success, which leaves zeros in a fresh file. This remembers
/// what was written, and looks for it in the file afterwards.
class ReadBack {
 public:
  /// Unless `everything`, it looks only for some bytes that are not zero: the first of each write,
  /// and the last of each 64 KiB.
  explicit ReadBack(bool everything) : everything_(everything) {}

  [[nodiscard]] bool reads_everything() const { return everything_; }
  void expect(std::int64_t offset, std::span<const std::byte> bytes);
  /// What is missing is an I/O error.
  void check(const File& file) const;

 private:
  struct Probe {
    std::int64_t offset = 0;
    std::size_t size = 0;
    std::uint64_t checksum = 0;
  };

  bool everything_;
  std::vector<Probe> probes_;
};

}  // namespace shardkeep
