// What planning costs one rank of 4,096, with no MPI: it merges the claims on a tensor whose home
// it is, unpacks all layouts, and plans a save and a restore. This alone uses the library's
// internals.
#include <fmt/format.h>
#include <sys/resource.h>

#include <cstdio>
#include <map>

#include "base/clock.hpp"
#include "base/wire.hpp"
#include "layout/plan.hpp"

namespace shardkeep {
namespace {

constexpr int ranks = 4096;
constexpr int tensors = 2000;

/// `start` and `total` place the tensor in a flat buffer.
std::vector<Claim> claims_on(const Shape& shape, const std::string& layout, std::int64_t start,
                             std::int64_t total) {
  std::vector<Claim> claims;
  for (int rank = 0; rank < ranks; ++rank) {
    Claim claim;
    claim.rank = claim.position = rank;
    claim.facts.shape = shape;
    if (layout == "rows" || layout == "columns") {
      claim.split_axis = layout == "rows" ? 0 : static_cast<int>(shape.size()) - 1;
      claim.facts.shape[claim.split_axis] /= ranks;
    }
    Region region = all_of(whole_box(claim.facts.shape));
    if (layout == "flat") {
      const auto each = total / ranks + 1;
      region.elements = {std::max<std::int64_t>(each * rank - start, 0),
                         std::min(each * (rank + 1) - start, volume(shape))};
      if (region.elements.empty()) continue;
    }
    claim.regions = {region};
    claims.push_back(std::move(claim));
  }
  return claims;
}

double plan_seconds(const std::string& layout) {
  const std::vector<Shape> kinds{{8192, 8192}, {24576, 8192}, {32768, 8192}, {8192, 32768}, {8192}};
  std::int64_t total = 0;
  for (int i = 0; i < tensors; ++i) total += volume(kinds[i % kinds.size()]);

  // What the other ranks would merge is made beforehand, and not timed.
  std::string gathered;
  std::map<Shape, std::string> merged;
  for (std::int64_t i = 0, start = 0; i < tensors; start += volume(kinds[i++ % kinds.size()])) {
    const Shape& shape = kinds[i % kinds.size()];
    if (layout == "flat" || !merged.contains(shape)) {
      merged[shape] =
          wire::pack(merge_claims(claims_on(shape, layout, start, total), Direction::save));
    }
    gathered += merged[shape];
  }
  const auto claims = claims_on(kinds[0], layout, 0, total);

  double longest = 0;
  for (const Direction direction : {Direction::save, Direction::restore}) {
    const Stopwatch stopwatch;
    auto layouts = wire::unpack_all<TensorLayout>(gathered);
    layouts[0] = merge_claims(claims, direction);
    if (plan_rounds(layouts, {direction, ranks / 2, ranks, 1 << 20, 32 << 20}).empty()) {
      throw std::runtime_error("the plan is empty");
    }
    longest = std::max(longest, stopwatch.seconds());
  }
  return longest;
}

}  // namespace
}  // namespace shardkeep

int main(int argc, char** argv) try {
  const double seconds = shardkeep::plan_seconds(argc > 1 ? argv[1] : "rows");
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  fmt::println(R"({{"who": "shardkeep", "what": "plan", "value": {}}})", seconds);
  fmt::println(R"({{"who": "shardkeep", "what": "plan memory", "value": {}}})",
               usage.ru_maxrss / 1024);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
