// What a save and a restore cost rank 0 of 16,384, which has the most to do, with no MPI and no
// disk. The state is 2,000 tensors of 1.3 TB, a value for each, and a tensor and a value on each
// rank.
#include <fmt/format.h>
#include <sys/resource.h>

#include <cstdio>
#include <map>

#include "base/clock.hpp"
#include "base/hash.hpp"
#include "base/wire.hpp"
#include "layout/plan.hpp"
#include "store/folder/file_set.hpp"

namespace shardkeep {
namespace {

constexpr int ranks = 16384;
constexpr int tensors = 2000;
constexpr std::int64_t block_bytes = 1 << 20;
const std::array<Shape, 5> kinds{
    {{16384, 4096}, {49152, 4096}, {16384, 16384}, {16384, 16384}, {16384}}};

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
      if (layout == "columns") std::ranges::reverse(claim.facts.shape);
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

/// The layouts as they come from their homes.
std::string gathered_layouts(const std::string& layout) {
  std::int64_t total = 0;
  for (int i = 0; i < tensors; ++i) total += volume(kinds[i % kinds.size()]);
  std::string gathered;
  std::map<Shape, TensorLayout> merged;
  for (std::int64_t i = 0, start = 0; i < tensors; start += volume(kinds[i++ % kinds.size()])) {
    const Shape& shape = kinds[i % kinds.size()];
    if (layout == "flat" || !merged.contains(shape))
      merged[shape] = merge_claims(claims_on(shape, layout, start, total), Direction::save);
    merged[shape].facts.key = {"model", fmt::format("layers.{:04}.weight", i)};
    wire::append(gathered, merged[shape]);
  }
  for (const char* name : {"generator", "seed"}) {
    for (int rank = 0; rank < ranks; ++rank) {
      Claim claim{{{"rng", name, fmt::format("rank{:05}", rank)}, DType::uint8, {5056}, {}, {}},
                  {all_of(whole_box({5056}))},
                  rank};
      wire::append(gathered, merge_claims({claim}, Direction::save));
    }
  }
  return gathered;
}

/// As on Lustre.
FileMap map_of(const std::vector<TensorLayout>& layouts) {
  return {layouts, std::vector(layouts.size(), -1), block_bytes, ranks, {4096, 1 << 20}};
}

/// It merges the claims on a tensor whose home it is, sends the layouts on, and plans its rounds.
std::vector<TensorLayout> plan(const std::string& gathered, const std::vector<Claim>& claims,
                               Direction direction) {
  (void)merge_claims(claims, direction);
  auto layouts = wire::unpack_all<TensorLayout>(gathered);
  (void)wire::pack(layouts);
  const std::int64_t round_bytes = direction == Direction::save ? 16 << 20 : 4 << 20;
  const FileMap files = direction == Direction::save ? map_of(layouts) : FileMap();
  Planner planner(layouts, {direction, 0, ranks, block_bytes, round_bytes, &files});
  // The other ranks' rounds are taken to start where this one's do.
  std::vector starts(ranks, planner.starts());
  for (int rank = 1; rank < ranks; ++rank) starts[rank].at(0) = 0;
  if (std::move(planner).rounds(wire::unpack<decltype(starts)>(wire::pack(starts))).empty())
    throw std::runtime_error("the plan is empty");
  return layouts;
}

std::string lay_out(const std::vector<TensorLayout>& layouts) {
  Manifest manifest;
  manifest.version = manifest.ranks = 1;
  manifest.id = manifest.run_id = random_id();
  manifest.block_bytes = block_bytes;
  for (int i = 0; i < tensors; ++i) manifest.values["optimizer"][layouts[i].facts.key.name] = 7;
  std::vector<std::vector<std::uint64_t>> checksums;
  checksums.reserve(layouts.size());
  for (const auto& layout : layouts)
    checksums.emplace_back(block_count(layout.facts.bytes(), block_bytes));
  FileSet files(layouts, std::vector(layouts.size(), -1), map_of(layouts), manifest);
  for (int file = 0; file < files.file_count(); ++file) {
    (void)files.lay_out(file, manifest);
    (void)files.checksum_table(file, checksums);
  }
  files.list_tensors(layouts, checksums, manifest);
  return manifest_text(manifest);
}

Json measure(const std::string& layout) {
  const std::string gathered = gathered_layouts(layout);
  const auto claims = claims_on(kinds[0], layout, 0, volume(kinds[0]));
  Json figures;
  Stopwatch stopwatch;
  const std::string text = lay_out(plan(gathered, claims, Direction::save));
  figures["first save"] = stopwatch.seconds();
  stopwatch.restart();
  const auto manifest = wire::unpack<Manifest>(wire::pack(parse_manifest(text)));
  (void)plan(gathered, claims, Direction::restore);
  figures["restore"] = stopwatch.seconds();
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  figures["MiB"] = usage.ru_maxrss / 1024;
  return figures;
}

}  // namespace
}  // namespace shardkeep

int main(int argc, char** argv) try {
  fmt::println("figures {}", shardkeep::measure(argc > 1 ? argv[1] : "rows").dump());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
