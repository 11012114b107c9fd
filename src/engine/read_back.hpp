#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <vector>

#include "base/error.hpp"
#include "base/file.hpp"

namespace shardkeep {

/// MPI-IO can drop a write and report success, which leaves zeros in a fresh file. This remembers
/// the last bytes of each write that are not zero, and looks for them in the file afterwards.
class ReadBack {
 public:
  void expect(std::int64_t offset, std::span<const std::byte> bytes) {
    static constexpr std::array<std::byte, 4096> zeros{};
    while (bytes.size() >= zeros.size() &&
           std::memcmp(bytes.last(zeros.size()).data(), zeros.data(), zeros.size()) == 0) {
      bytes = bytes.first(bytes.size() - zeros.size());
    }
    while (!bytes.empty() && bytes.back() == std::byte{}) bytes = bytes.first(bytes.size() - 1);
    if (bytes.empty()) return;
    Probe probe;
    probe.size = std::min(bytes.size(), probe.bytes.size());
    probe.offset = offset + static_cast<std::int64_t>(bytes.size() - probe.size);
    std::ranges::copy(bytes.last(probe.size), probe.bytes.begin());
    probes_.push_back(probe);
  }

  void check(const File& file) const {
    for (const Probe& probe : probes_) {
      Probe found;
      file.read(probe.offset, std::span(found.bytes).first(probe.size));
      if (found.bytes != probe.bytes) {
        fail_at(file.path(), ErrorKind::io,
                "MPI-IO reported a write at byte {} that did not reach the file; the disk or quota "
                "may be full",
                probe.offset);
      }
    }
  }

 private:
  struct Probe {
    std::int64_t offset = 0;
    std::size_t size = 0;
    std::array<std::byte, 16> bytes{};
  };

  std::vector<Probe> probes_;
};

}  // namespace shardkeep
