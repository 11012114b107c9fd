#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace shardkeep {

/// XXH3, 64 bits, seed 0, with the fastest instructions that this processor has.
[[nodiscard]] std::uint64_t checksum(std::span<const std::byte> bytes);

[[nodiscard]] inline std::uint64_t checksum(std::string_view text) {
  return checksum(std::as_bytes(std::span(text)));
}

using GetPart = std::function<std::span<const std::byte>(std::int64_t offset, std::int64_t bytes)>;

/// The checksum of `bytes` bytes that come part by part. A part is small, so that it is hashed
/// while it is in the processor's cache.
[[nodiscard]] std::uint64_t checksum_in_parts(std::int64_t bytes, const GetPart& get);

/// A tensor's digest: the checksum of its blocks' checksums.
[[nodiscard]] inline std::uint64_t digest_of(std::span<const std::uint64_t> checksums) {
  return checksum(std::as_bytes(checksums));
}

/// Sixteen lower-case hexadecimal digits, and back. Other text is a damaged file.
[[nodiscard]] std::string to_hex(std::uint64_t value);
[[nodiscard]] std::uint64_t from_hex(std::string_view text);

/// 128 random bits, as 32 hexadecimal digits.
[[nodiscard]] std::string random_id();
[[nodiscard]] bool is_id(std::string_view text);

}  // namespace shardkeep
