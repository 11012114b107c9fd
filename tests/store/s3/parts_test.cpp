#include "store/s3/parts.hpp"

#include "support/checks.hpp"

namespace test {
namespace {

TEST_CASE("parts cover a file of any size up to 5 TB, within the limits of S3") {
  constexpr std::int64_t mebibyte = 1 << 20;
  std::vector<std::int64_t> sizes{5'000'000'000'000, std::int64_t{5} << 40};
  for (std::int64_t size = 1; size < sizes[0]; size = size * 3 + 1) sizes.push_back(size);
  for (const auto edge : {5 * mebibyte, 16 * mebibyte, 50'000 * mebibyte, 160'000 * mebibyte}) {
    sizes.insert(sizes.end(), {edge - 1, edge, edge + 1});
  }
  for (const auto size : sizes) {
    for (const auto wanted : {std::int64_t{-1}, 16 * mebibyte, std::int64_t{1} << 50}) {
      CAPTURE(size, wanted);
      const auto parts = sk::parts_of(size, wanted);
      REQUIRE(parts.size() <= 10'000);
      std::int64_t end = 0;
      REQUIRE(std::ranges::all_of(parts, [&](sk::Range part) {
        return std::exchange(end, part.end) == part.begin && !part.empty() &&
               part.size() <= 5120 * mebibyte && (part.size() >= 5 * mebibyte || part.end == size);
      }));
      REQUIRE(end == size);
    }
  }
  require_error(sk::ErrorKind::unsupported, {"more than S3"},
                [] { (void)sk::parts_of(std::int64_t{1} << 46, 0); });
}

}  // namespace
}  // namespace test
