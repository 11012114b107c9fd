// A digest that a device computes in one pass and one launch, and the host can compute too.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace shardkeep {

/// Reads bytes as rows of integers, and adds the rows up. The rows start a prime number of words
/// apart, so two changes cancel only if a multiple of that lies between them, which no shape of a
/// tensor favours. Rows overlap, so that the last ends with the bytes. Their number is odd, or the
/// same flip of a sign in each would cancel.
struct Fold {
  /// Two folds of the same bytes have different primes.
  enum class Primes { first, second };

  Fold(std::int64_t bytes, Primes primes);

  [[nodiscard]] static std::int64_t word_bytes_of(std::int64_t bytes);
  [[nodiscard]] std::int64_t sums_bytes() const { return width * word_bytes; }
  /// With the padding after which the next sums are aligned.
  [[nodiscard]] std::int64_t room_bytes() const { return (sums_bytes() + 7) / 8 * 8; }

  /// The checksum of the sums: of those that a device has made, or of those of these bytes.
  [[nodiscard]] std::uint64_t digest_of_sums(std::span<const std::byte> room) const;
  [[nodiscard]] std::uint64_t digest_of_bytes(std::span<const std::byte> bytes) const;

  std::int64_t word_bytes;
  std::int64_t rows = 1;
  std::int64_t stride = 0;  ///< This and the width count words.
  std::int64_t width;
};

}  // namespace shardkeep
