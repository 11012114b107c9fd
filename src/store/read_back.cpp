#include "store/read_back.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.hpp"
#include "base/hash.hpp"

namespace shardkeep {
namespace {

std::span<const std::byte> without_outer_zeros(std::span<const std::byte> bytes) {
  static constexpr std::array<std::byte, 1024> zeros{};
  for (const std::size_t stride : {zeros.size(), std::size_t{1}}) {
    while (bytes.size() >= stride && std::memcmp(bytes.data(), zeros.data(), stride) == 0) {
      bytes = bytes.subspan(stride);
    }
    while (bytes.size() >= stride &&
           std::memcmp(bytes.last(stride).data(), zeros.data(), stride) == 0) {
      bytes = bytes.first(bytes.size() - stride);
    }
  }
  return bytes;
}

/// Writes into a file that is lost anyway, to learn the cause. Returns an addition to a message.
std::string diagnose_write(const fs::path& path, std::int64_t offset, std::int64_t bytes) {
  try {
    File file = File::open_existing(path);
    const std::string filler(std::min<std::int64_t>(bytes, 1 << 20), '?');
    file.write(offset, filler);
    file.write(offset + bytes - 1, "?");
    return {};
  } catch (const Error& error) {
    return "; " + error.cause();
  }
}

}  // namespace

void ReadBack::expect(std::int64_t offset, std::span<const std::byte> bytes) {
  constexpr std::size_t probe_bytes = 16;
  const auto add = [&](std::span<const std::byte> part) {
    probes_.push_back({offset + (part.data() - bytes.data()), part.size(), checksum(part)});
  };

  // No stripe is smaller than this, so an aggregator's part of a block always has a probe.
  constexpr std::size_t stretch_bytes = 64 << 10;
  for (std::size_t at = 0; at < bytes.size(); at += stretch_bytes) {
    const auto stretch = bytes.subspan(at, std::min(stretch_bytes, bytes.size() - at));
    if (everything_) {
      add(stretch);
      continue;
    }
    const auto inner = without_outer_zeros(stretch);
    if (at == 0) add(inner.first(std::min(probe_bytes, inner.size())));
    add(inner.last(std::min(probe_bytes, inner.size())));
  }
}

void ReadBack::check(const File& file) const {
  std::vector<std::byte> found;
  const auto is_there = [&](const Probe& probe) {
    found.resize(probe.size);
    file.read(probe.offset, found);
    return checksum(found) == probe.checksum;
  };
  for (const Probe& probe : probes_) {
    if (is_there(probe)) continue;
    file.distrust_cached();
    if (is_there(probe)) continue;
    fail_at(file.path(), ErrorKind::io,
            "a write at byte {} was reported done, and did not reach the file{}", probe.offset,
            diagnose_write(file.path(), probe.offset, std::ssize(found)));
  }
}

}  // namespace shardkeep
