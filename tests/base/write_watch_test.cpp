#include "base/write_watch.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

namespace test {
namespace {

using shardkeep::WriteWatch;

TEST_CASE("a watch notices one byte anywhere in its memory, and none beside it") {
  constexpr std::size_t size = 1 << 20;
  std::vector<std::byte> memory(3 * size);
  const auto part = [&](std::size_t first, std::size_t bytes) {
    return std::span<const std::byte>(memory).subspan(first, bytes);
  };
  const auto watch = WriteWatch::start({part(100, 50), part(size, size)});
  if (!watch) SKIP("this kernel cannot watch memory");
  for (const std::size_t beside : {99UL, 150UL, size - 1, 2 * size}) memory[beside] = std::byte{1};
  REQUIRE_FALSE(watch->first_written());
  const std::size_t place = GENERATE_COPY(120UL, size, size + size / 2, 2 * size - 1);
  memory[place] = std::byte{1};
  REQUIRE(watch->first_written() == (place < size ? 0 : 1));
}

TEST_CASE("memory has one watch at a time") {
  const std::vector<std::byte> memory(1 << 20);
  auto first = WriteWatch::start({memory});
  if (!first) SKIP("this kernel cannot watch memory");
  REQUIRE(WriteWatch::start({memory}) == nullptr);
  first.reset();
  REQUIRE(WriteWatch::start({memory}) != nullptr);
}

}  // namespace
}  // namespace test
