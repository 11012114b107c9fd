#include "device/fold.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <random>

namespace test {
namespace {

using shardkeep::Fold;

std::uint64_t folded(const auto& words, Fold::Primes primes) {
  const auto bytes = std::as_bytes(std::span(words));
  return Fold(std::ssize(bytes), primes).digest_of_bytes(bytes);
}

TEST_CASE("a fold's rows are odd in number, short, and end with the bytes") {
  for (const auto primes : {Fold::Primes::first, Fold::Primes::second}) {
    for (std::int64_t bytes = 1; bytes < (std::int64_t{1} << 40); bytes += 1 + bytes / 50) {
      const Fold fold(bytes, primes);
      const bool covers = ((fold.rows - 1) * fold.stride + fold.width) * fold.word_bytes == bytes;
      if (covers && fold.rows % 2 == 1 && fold.width >= fold.stride && fold.width <= 1803) continue;
      FAIL(bytes << " bytes");
    }
  }
  REQUIRE(Fold(1 << 30, Fold::Primes::first).sums_bytes() < 5000);
}

TEST_CASE("a fold notices any one byte") {
  std::vector<std::uint8_t> bytes(GENERATE(1, 7, 2402, 4099, 20004, 20008));
  const auto before = folded(bytes, Fold::Primes::first);
  int missed = 0;
  for (std::size_t at = 0; at < bytes.size(); at += at + 40 < bytes.size() ? 37 : 1) {
    bytes[at] = 0x80;
    missed += folded(bytes, Fold::Primes::first) == before ? 1 : 0;
    bytes[at] = 0;
  }
  REQUIRE(missed == 0);
}

TEST_CASE("a fold notices what leaves a plain sum as it is") {
  const auto primes = GENERATE(Fold::Primes::first, Fold::Primes::second);
  std::mt19937_64 engine(1);
  std::vector<double> numbers(1 << 16);
  for (double& number : numbers) number = std::normal_distribution()(engine);
  const auto before = folded(numbers, primes);

  auto changed = numbers;
  for (double& number : changed) number = -number;
  REQUIRE(folded(changed, primes) != before);
  changed = numbers;
  std::swap_ranges(&changed[0], &changed[256], &changed[256]);
  REQUIRE(folded(changed, primes) != before);
  changed = numbers;
  std::swap(changed[5], changed[6]);
  REQUIRE(folded(changed, primes) != before);
}

}  // namespace
}  // namespace test
