#include "device/fold.hpp"

#include <array>
#include <cstring>
#include <numeric>

#include "base/hash.hpp"

namespace shardkeep {
namespace {

constexpr std::array first_primes{401, 409, 419, 421, 431, 433, 439, 443,
                                  449, 457, 461, 463, 467, 479, 487, 491};
constexpr std::array second_primes{499, 503, 509, 521, 523, 541, 547, 557,
                                   563, 569, 571, 577, 587, 593, 599, 601};
constexpr std::size_t max_width = std::size_t{3} * second_primes.back();

template <class Word>
std::uint64_t fold_on_host(const Fold& fold, const std::byte* row) {
  std::array<Word, max_width> sums{};
  const auto width = fold.width;
  for (std::int64_t left = fold.rows; left > 0; --left, row += fold.stride * sizeof(Word)) {
    for (std::int64_t column = 0; column < width; ++column) {
      Word word = 0;
      std::memcpy(&word, row + column * sizeof(Word), sizeof(Word));
      sums[column] += word;
    }
  }
  return checksum(std::as_bytes(std::span(sums).first(width)));
}

}  // namespace

Fold::Fold(std::int64_t bytes, Primes primes)
    : word_bytes(word_bytes_of(bytes)), width(bytes / word_bytes) {
  // The rows that overlap least are read fastest.
  const std::int64_t words = width;
  for (const std::int64_t prime : primes == Primes::first ? first_primes : second_primes) {
    const std::int64_t count = (words / prime - 1) | 1;
    const std::int64_t wide = words - (count - 1) * prime;
    if (words < 3 * prime || wide - prime >= width - stride) continue;
    std::tie(rows, stride, width) = std::tuple(count, prime, wide);
  }
}

std::int64_t Fold::word_bytes_of(std::int64_t bytes) { return std::gcd(bytes, 8); }

std::uint64_t Fold::digest_of_sums(std::span<const std::byte> room) const {
  return checksum(room.first(sums_bytes()));
}

std::uint64_t Fold::digest_of_bytes(std::span<const std::byte> bytes) const {
  switch (word_bytes) {
    case 8:
      return fold_on_host<std::uint64_t>(*this, bytes.data());
    case 4:
      return fold_on_host<std::uint32_t>(*this, bytes.data());
    case 2:
      return fold_on_host<std::uint16_t>(*this, bytes.data());
    default:
      return fold_on_host<std::uint8_t>(*this, bytes.data());
  }
}

}  // namespace shardkeep
