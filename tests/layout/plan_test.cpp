// The planner without MPI: all ranks' plans are made here and played against each other, with each
// element standing for its global index.
#include "layout/plan.hpp"

#include <map>
#include <random>

#include "support/checks.hpp"

namespace shardkeep {
namespace {

using test::require_error;
using Random = std::mt19937_64;

std::int64_t pick(Random& random, std::int64_t low, std::int64_t high) {
  return low + static_cast<std::int64_t>(random() % (high - low + 1));
}

/// The global indices of a region's elements, found the slow way.
std::vector<std::int64_t> indices_of(const Shape& shape, const Region& region) {
  std::vector<std::int64_t> inside;
  for (std::int64_t index = 0; index < volume(shape); ++index) {
    bool within = true;
    for (auto axis = std::ssize(shape) - 1, rest = index; axis >= 0; rest /= shape[axis--]) {
      const auto position = rest % shape[axis] - region.box.offset[axis];
      within = within && position >= 0 && position < region.box.shape[axis];
    }
    if (within) inside.push_back(index);
  }
  return {inside.begin() + region.elements.begin, inside.begin() + region.elements.end};
}

/// Cuts a box along random axes, evenly or not, and some of the parts into flat ranges.
void cut_up(Random& random, const Box& box, int depth, std::int64_t most,
            std::vector<Region>& out) {
  if (volume(box.shape) == 0) return;
  const auto parts = pick(random, 1, most);
  const bool even = pick(random, 0, 1) == 0;
  const bool flat = depth == 0 || box.shape.empty();
  const auto axis = flat ? 0 : pick(random, 0, std::ssize(box.shape) - 1);
  const auto size = flat ? volume(box.shape) : box.shape[axis];
  for (std::int64_t part = 1, begin = 0; part <= parts; ++part) {
    const auto end = even || part == parts ? size * part / parts : pick(random, begin, size);
    if (flat && end > begin) out.push_back({box, {begin, end}});
    if (!flat) {
      Box slab = box;
      slab.offset[axis] += begin;
      slab.shape[axis] = end - begin;
      cut_up(random, slab, depth - 1, pick(random, 1, 3), out);
    }
    begin = end;
  }
}

std::vector<Claim> random_claims(Random& random, const TensorFacts& facts, int ranks) {
  std::vector<Region> regions;
  cut_up(random, whole_box(facts.shape), static_cast<int>(pick(random, 0, 2)), ranks, regions);
  std::vector<Claim> claims(ranks, Claim{.facts = facts, .regions = {}});
  const auto copies = pick(random, 0, 3) == 0 ? pick(random, 1, ranks) : 1;
  const bool scattered = pick(random, 0, 2) == 0;
  for (std::size_t i = 0; i < regions.size(); ++i) {
    const auto first =
        scattered ? pick(random, 0, ranks - 1) : static_cast<std::int64_t>(i) * copies;
    for (int copy = 0; copy < copies; ++copy)
      claims[(first + copy) % ranks].regions.push_back(regions[i]);
  }
  for (int rank = 0; rank < ranks; ++rank) claims[rank].rank = rank;
  return claims;
}

using Elements = std::vector<std::int64_t>;

/// The rounds of every rank.
std::vector<std::vector<Round>> plans_for(std::span<const TensorLayout> layouts,
                                          PlanRequest request) {
  std::vector<Planner> planners;
  std::vector<Planner::Starts> starts;
  for (request.rank = 0; request.rank < request.ranks; ++request.rank)
    starts.push_back(planners.emplace_back(layouts, request).starts());
  std::vector<std::vector<Round>> plans;
  plans.reserve(planners.size());
  for (Planner& planner : planners) plans.push_back(std::move(planner).rounds(starts));
  return plans;
}

/// One job's tensors, and all its ranks' plans.
class Job {
 public:
  Job(Random& random, const std::vector<TensorFacts>& tensors, PlanRequest request,
      std::optional<Grain> grain = {})
      : request_(request) {
    for (const TensorFacts& facts : tensors) {
      const auto claims = random_claims(random, facts, request.ranks);
      layouts_.push_back(merge_claims(claims, request.direction));
      for (const Claim& claim : claims) require_same_regions(layouts_.back(), claim);
    }
    if (grain) {
      files_ = FileMap(layouts_, std::vector(layouts_.size(), -1), request.block_bytes,
                       request.ranks, *grain);
      request_.files = &files_;
    }
    plans_ = plans_for(layouts_, request_);
    for (const auto& plan : plans_) REQUIRE(plan.size() == plans_[0].size());
  }

  /// Plays the plans. Every block must be handled once, with every element in its place.
  void play() {
    std::map<std::pair<int, std::int64_t>, int> handled;
    for (std::size_t number = 0; number < plans_[0].size(); ++number) {
      std::map<std::pair<int, int>, std::vector<Elements>> by_holders;  // By holder and owner.
      std::map<std::pair<int, int>, std::vector<Elements>> by_owners;
      for (int rank = 0; rank < request_.ranks; ++rank) {
        const Round& round = plans_[rank][number];
        for (const LentBytes& lent : round.lent) {
          REQUIRE(layouts_[lent.tensor].tilings[lent.tile.tiling].holds(rank, lent.tile.index));
          by_holders[{rank, lent.owner}].push_back(elements(lent.tensor, lent.tile, lent.local));
        }
        std::int64_t owned_bytes = 0;
        for (const OwnedBlock& block : round.owned) {
          ++handled[{block.tensor, block.bytes.begin}];
          owned_bytes += block.bytes.size();
          play_block(rank, block, by_owners);
        }
        REQUIRE(owned_bytes <= request_.round_bytes);
      }
      REQUIRE((by_holders == by_owners));
    }
    std::int64_t blocks = 0;
    for (const auto& layout : layouts_)
      blocks += block_count(layout.facts.bytes(), request_.block_bytes);
    REQUIRE(std::ssize(handled) == blocks);
    REQUIRE(std::ranges::all_of(handled, [](const auto& entry) { return entry.second == 1; }));
  }

  /// With these tensors written, none overlaps another, and each `unit_bytes` has one writer.
  void require_one_writer(std::int64_t unit_bytes, const std::function<bool(int)>& written) {
    const auto offsets = files_.offsets(written);
    std::map<int, std::int64_t> ends;
    for (int tensor = 0; tensor < std::ssize(layouts_); ++tensor) {
      const TensorFacts& facts = layouts_[tensor].facts;
      if (!written(tensor) || facts.bytes() == 0) continue;
      REQUIRE(offsets[tensor] % element_bytes(facts.dtype) == 0);
      REQUIRE(offsets[tensor] >= std::max({file_header_bytes, files_.grain().page_bytes,
                                           ends[files_.file_of(tensor)]}));
      ends[files_.file_of(tensor)] = offsets[tensor] + facts.bytes();
    }
    std::map<std::pair<int, std::int64_t>, int> writers;
    for (int rank = 0; rank < request_.ranks; ++rank) {
      for (const Round& round : plans_[rank]) {
        for (const OwnedBlock& block : round.owned) {
          if (!written(block.tensor)) continue;
          const auto start = offsets[block.tensor];
          for (auto unit = (start + block.bytes.begin) / unit_bytes;
               unit * unit_bytes < start + block.bytes.end; ++unit) {
            const std::pair place{files_.file_of(block.tensor), unit};
            REQUIRE(writers.try_emplace(place, rank).first->second == rank);
          }
        }
      }
    }
  }

 private:
  static void require_same_regions(const TensorLayout& layout, const Claim& claim) {
    std::vector<Elements> claimed;
    std::vector<Elements> held;
    claimed.reserve(claim.regions.size());
    for (const Region& region : claim.regions)
      claimed.push_back(indices_of(layout.facts.shape, region));
    for (const TileId tile : layout.tiles_of(claim.rank)) {
      held.push_back(indices_of(layout.facts.shape, layout.region(tile)));
    }
    std::ranges::sort(claimed);
    std::ranges::sort(held);
    REQUIRE((claimed == held));
  }

  Elements elements(int tensor, TileId tile, Range bytes) {
    const TensorLayout& layout = layouts_[tensor];
    Elements& all = cache_[{tensor, tile}];
    if (all.empty()) all = indices_of(layout.facts.shape, layout.region(tile));
    const auto size = element_bytes(layout.facts.dtype);
    return {all.begin() + bytes.begin / size, all.begin() + bytes.end / size};
  }

  void play_block(int owner, const OwnedBlock& block,
                  std::map<std::pair<int, int>, std::vector<Elements>>& messages) {
    const TensorLayout& layout = layouts_[block.tensor];
    if (!block.local.empty() || request_.files == nullptr)
      REQUIRE(layout.tilings[block.tile.tiling].holds(owner, block.tile.index));
    Elements found;
    for (const auto& [tile, local] : fragments_of(layout, block.bytes)) {
      const Elements part = elements(block.tensor, tile, local);
      found.insert(found.end(), part.begin(), part.end());
      for (int rank = 0; rank < request_.ranks; ++rank) {
        const bool takes_part = request_.direction == Direction::save
                                    ? rank == supplier_of(layout, tile, owner, block.turn)
                                    : layout.tilings[tile.tiling].holds(rank, tile.index);
        if (takes_part && rank != owner) messages[{rank, owner}].push_back(part);
      }
    }
    const auto size = element_bytes(layout.facts.dtype);
    Elements wanted(block.bytes.size() / size);
    std::iota(wanted.begin(), wanted.end(), block.bytes.begin / size);
    std::ranges::sort(found);
    REQUIRE((found == wanted));
    if (block.local.size() == block.bytes.size())
      REQUIRE((elements(block.tensor, block.tile, block.local) == wanted));
  }

  PlanRequest request_;
  std::vector<TensorLayout> layouts_;
  FileMap files_;
  std::vector<std::vector<Round>> plans_;
  std::map<std::pair<int, TileId>, Elements> cache_;
};

TensorFacts facts_of(Shape shape) {
  TensorFacts facts;
  facts.shape = std::move(shape);
  return facts;
}

Claim box_claim(int rank, const Shape& shape, Box box) {
  return {.facts = facts_of(shape), .regions = {all_of(std::move(box))}, .rank = rank};
}

/// `ranks` in groups of `group`, each of which splits the tensor along `axis`.
TensorLayout split_layout(const Shape& shape, int axis, int ranks, int group) {
  std::vector<Claim> claims;
  for (int rank = 0; rank < ranks; ++rank) {
    Shape slab = shape;
    slab[axis] = shape[axis] * (rank % group + 1) / group - shape[axis] * (rank % group) / group;
    claims.push_back({facts_of(slab), {all_of(whole_box(slab))}, rank, axis, rank / group, rank});
  }
  return merge_claims(claims, Direction::save);
}

TEST_CASE("random placements on up to 64 ranks are saved and restored element for element") {
  for (int seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    std::vector<TensorFacts> tensors;
    for (int i = 0; i < 3; ++i) {
      Shape shape(pick(random, 0, 4));
      for (auto& size : shape)
        size = pick(random, 0, 30) == 0 ? 0 : pick(random, 1, 90 / (shape.size() * shape.size()));
      tensors.push_back(facts_of(shape));
      tensors.back().key.component = std::to_string(i / 2);
      tensors.back().dtype = std::array{DType::uint8, DType::float32, DType::complex128}[i];
    }
    const std::int64_t block = 64 << pick(random, 0, 3);
    for (const Direction direction : {Direction::save, Direction::restore}) {
      const auto ranks = static_cast<int>(pick(random, 1, seed % 3 == 0 ? 64 : 8));
      Job(random, tensors, {direction, 0, ranks, block, block * pick(random, 1, 5)}).play();
    }
  }
}

TEST_CASE("on a shared file system each page and each unit has one writer, whatever is left out") {
  for (int seed = 0; seed < 600; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    std::vector<TensorFacts> tensors;
    for (int i = 0; i < 12; ++i) {
      tensors.push_back(facts_of({pick(random, 0, 20), pick(random, 1, i % 3 == 0 ? 30 : 3)}));
      tensors.back().key.component = std::to_string(i / 7);
      tensors.back().dtype = std::array{DType::uint8, DType::int16, DType::float64}[random() % 3];
    }
    const std::int64_t block = 64 << pick(random, 0, 3);
    const std::int64_t page = 64 << pick(random, 0, 3);
    const Grain grain{page, page * pick(random, 0, 1) * pick(random, 1, 5),
                      64 << pick(random, 0, 3)};
    const auto ranks = static_cast<int>(pick(random, 2, 6));
    Job job(random, tensors, {Direction::save, 0, ranks, block, block * pick(random, 1, 5)}, grain);
    job.play();
    job.require_one_writer(std::max(page, grain.unit_bytes), [](int) { return true; });
    const auto kept = random();
    job.require_one_writer(page, [&](int tensor) { return (kept >> tensor & 1) != 0; });
  }
}

TEST_CASE("runs are long, dealt evenly, and stay with a rank that holds them") {
  constexpr int ranks = 4;
  constexpr std::int64_t block = 1 << 20;
  constexpr std::int64_t unit = 4 << 20;
  for (const auto& [axis, rows] : {std::pair{0, 1 << 20}, {0, 3072}, {1, 3072}}) {
    CAPTURE(axis, rows);
    const std::vector layouts((1 << 20) / rows, split_layout({rows, 768}, axis, ranks, ranks));
    const FileMap files(layouts, std::vector(layouts.size(), -1), block, ranks, {4096, unit});
    const auto share = std::ssize(layouts) * layouts[0].facts.bytes() / ranks;
    CHECK(std::ssize(files.runs()) < ranks * share / (15 << 20));
    for (const auto& plan :
         plans_for(layouts, {Direction::save, 0, ranks, block, 16 * block, &files})) {
      std::int64_t owned = 0;
      std::int64_t lent = 0;
      for (const Round& round : plan) {
        for (const auto& one : round.owned) owned += one.bytes.size();
        for (const auto& one : round.lent) lent += one.local.size();
      }
      CHECK(std::abs(owned - share) < share / 20);
      if (layouts.size() == 1) CHECK(lent < share / 20);
    }
  }
}

TEST_CASE("components that different ranks hold are written in the same rounds") {
  std::vector<TensorLayout> layouts;
  for (int rank = 0; rank < 4; ++rank) {
    layouts.push_back(merge_claims({box_claim(rank, {160}, whole_box({160}))}, Direction::save));
    layouts.back().facts.key.component = std::to_string(rank);
  }
  for (const auto& plan : plans_for(layouts, {Direction::save, 0, 4, 64, 128})) {
    REQUIRE(plan.size() == 5);
    for (const Round& round : plan) CHECK(round.owned.size() == 2);
  }
}

TEST_CASE("regular placements stay in closed form at any rank count") {
  for (const int axis : {0, 1}) {
    for (const int group : {1, 8, 4096}) {
      CAPTURE(axis, group);
      CHECK(split_layout({50257, 12289}, axis, 4096, group).tilings.size() == 1);
    }
  }
}

TEST_CASE("the ranks own nearly equal shares, and slabs stay with their holders") {
  constexpr int ranks = 4;
  constexpr std::int64_t block = 1 << 20;
  for (const auto& [axis, group] : {std::pair{0, 1}, {0, 2}, {0, 4}, {1, 4}}) {
    CAPTURE(axis, group);
    const std::vector layouts(20, split_layout({50257, 768}, axis, ranks, group));
    const auto share = 20 * layouts[0].facts.bytes() / ranks;
    for (const auto& plan : plans_for(layouts, {Direction::save, 0, ranks, block, 32 * block})) {
      std::int64_t owned = 0;
      std::int64_t lent = 0;
      for (const Round& round : plan) {
        for (const auto& one : round.owned) owned += one.bytes.size();
        for (const auto& one : round.lent) lent += one.local.size();
      }
      CHECK(std::abs(owned - share) < share / 10);
      if (axis == 0) CHECK(lent < share / 20);
    }
  }
}

TEST_CASE("slabs of a few blocks, which end inside blocks, give the ranks equal shares too") {
  constexpr std::int64_t block = 1 << 20;
  for (const auto& [rows, ranks] : {std::pair{2400, 4}, {1572, 8}, {1000, 3}}) {
    CAPTURE(rows, ranks);
    const std::vector layouts(48, split_layout({rows, 1500}, 0, ranks, ranks));
    const auto share = 48 * layouts[0].facts.bytes() / ranks;
    for (const Direction direction : {Direction::save, Direction::restore}) {
      for (const auto& plan : plans_for(layouts, {direction, 0, ranks, block, 16 * block})) {
        std::int64_t owned = 0;
        for (const Round& round : plan) {
          for (const auto& one : round.owned) owned += one.bytes.size();
        }
        CHECK(std::abs(owned - share) < share / 25);
      }
    }
  }
}

TEST_CASE("a restore plans only the blocks that some rank wants") {
  const std::vector layouts{
      merge_claims({box_claim(0, {100, 16}, {{10, 3}, {2, 1}})}, Direction::restore)};
  const auto rounds = plans_for(layouts, {Direction::restore, 0, 1, 64, 6400})[0];
  REQUIRE(rounds.size() == 1);
  REQUIRE(rounds[0].owned.size() == 2);
  CHECK(rounds[0].owned[0].bytes == Range{640, 704});
}

TEST_CASE("gaps are refused for a save, and fine for a restore") {
  const Shape shape{4, 4};
  const std::vector gap{box_claim(0, shape, {{0, 0}, {4, 1}}),
                        box_claim(1, shape, {{0, 2}, {4, 2}})};
  // These add up to the right number of elements.
  const std::vector both{box_claim(0, shape, {{0, 0}, {2, 4}}),
                         box_claim(1, shape, {{0, 0}, {4, 2}})};
  require_error(ErrorKind::misuse, {"gap", "12 of the 16"},
                [&] { (void)merge_claims(gap, Direction::save); });
  require_error(ErrorKind::misuse, {"gap", "12 of the 16"},
                [&] { (void)merge_claims(both, Direction::save); });
  CHECK(merge_claims(gap, Direction::restore).tilings.size() == 2);
  CHECK(merge_claims(both, Direction::restore).tiles_of(1).size() == 2);
}

TEST_CASE("a flat range may overlap another part only in a restore") {
  std::vector claims{box_claim(0, {4, 4}, whole_box({4, 4})),
                     box_claim(1, {4, 4}, {{0, 0}, {4, 2}})};
  claims[0].regions[0].elements = {1, 16};
  require_error(ErrorKind::misuse, {"overlaps", "rank 0", "rank 1"},
                [&] { (void)merge_claims(claims, Direction::save); });
  CHECK(merge_claims(claims, Direction::restore).tilings.size() == 2);
}

TEST_CASE("random boxes are cut into cells that have each element once, with all its holders") {
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed)
  const Shape shape{6, 5, 7};
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<Claim> claims;
    for (int rank = 0; rank <= trial % 9; ++rank) {
      Box box;
      for (const auto size : shape) {
        box.offset.push_back(static_cast<std::int64_t>(random() % size));
        box.shape.push_back(1 + static_cast<std::int64_t>(random() % (size - box.offset.back())));
      }
      claims.push_back(box_claim(rank, shape, box));
      claims.back().facts.has_gaps = true;
    }
    const TensorLayout layout = merge_claims(claims, Direction::save);
    int wrong = 0;
    for (std::int64_t element = 0; element < volume(shape); ++element) {
      std::vector<int> wanted;
      std::vector<int> found;
      for (const Claim& claim : claims) {
        if (!local_range(shape, claim.regions[0], {element, element + 1}).empty())
          wanted.push_back(claim.rank);
      }
      for (const Tiling& tiling : layout.tilings) {
        const auto tile = tiling.tile_at(shape, element);
        for (int turn = 0; tile && turn < tiling.holders.size(); ++turn)
          found.push_back(tiling.holder(*tile, turn));
      }
      wrong += (wanted.empty() ? found.size() == 1 : found == wanted) ? 0 : 1;
    }
    REQUIRE(wrong == 0);
  }
}

TEST_CASE("the same elements count as one piece however they are described") {
  Claim flat = box_claim(1, {4, 4}, whole_box({4, 4}));
  flat.regions[0].elements = {0, 8};
  const auto layout = merge_claims(
      {box_claim(0, {4, 4}, {{0, 0}, {2, 4}}), flat, box_claim(2, {4, 4}, {{2, 0}, {2, 4}})},
      Direction::save);
  CHECK(layout.tiles_of(0) == layout.tiles_of(1));
}

}  // namespace
}  // namespace shardkeep
