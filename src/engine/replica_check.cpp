#include "engine/replica_check.hpp"

#include <cstring>

#include "base/hash.hpp"
#include "base/text.hpp"

namespace shardkeep {
namespace {

constexpr std::int64_t gathered_bytes = 64 << 10;

struct Replica {
  int tensor = 0;
  TileId tile;
  std::int64_t bytes = 0;
  int holders = 0;
  bool is_lowest = false;
};

/// Every `stride` bytes, from `first` on, `window` bytes are compared.
struct Sample {
  std::int64_t first = 0;
  std::int64_t window = 0;
  std::int64_t stride = 0;
};

bool is_replicated(const TensorLayout& layout) {
  return std::ranges::any_of(layout.tilings,
                             [](const Tiling& tiling) { return tiling.holders.size() > 1; });
}

/// Collective. `hash` gives a number for each of this rank's replicas.
bool hashes_agree(Comm& comm, const SavePlan& plan,
                  const std::function<std::uint64_t(const Replica&)>& hash) {
  // The lowest holder of a piece takes away what the others add, so equal replicas sum to zero.
  std::uint64_t sum = 0;
  comm.run_phase("save: hash replicas", [&] {
    for (int tensor = 0; tensor < std::ssize(plan.layouts); ++tensor) {
      const TensorLayout& layout = plan.layouts[tensor];
      if (!is_replicated(layout)) continue;
      for (const TileId tile : layout.tiles_of(comm.rank())) {
        const Tiling& tiling = layout.tilings[tile.tiling];
        const Replica replica{tensor, tile,
                              layout.region(tile).size() * element_bytes(layout.facts.dtype),
                              tiling.holders.size(), tiling.holder(tile.index, 0) == comm.rank()};
        if (replica.holders == 1) continue;
        const std::array<std::uint64_t, 4> parts{hash(replica), static_cast<std::uint64_t>(tensor),
                                                 static_cast<std::uint64_t>(tile.tiling),
                                                 static_cast<std::uint64_t>(tile.index)};
        const std::uint64_t mark = digest_of(parts);
        sum += replica.is_lowest ? mark - mark * replica.holders : mark;
      }
    }
  });
  return comm.all(comm.reduce(sum, [](std::uint64_t& all, std::uint64_t later) { all += later; }) ==
                  0);
}

/// The same for all holders. Over the saves, `turn` moves the windows through the whole piece.
Sample sample_of(const Replica& replica, bool addressable, std::int64_t total_bytes,
                 ReplicaCheck::Stall stall, std::uint64_t turn) {
  using Stall = ReplicaCheck::Stall;
  constexpr std::int64_t line = 64;
  constexpr std::int64_t least_window = 4 * line;
  // A holder copies its share of a piece, and compares one byte for this many of those.
  const std::int64_t sparseness = stall == Stall::none ? 512 : 64;
  // This many bytes are compared in any case, since they vanish in a save's fixed cost.
  const std::int64_t free_bytes = stall == Stall::whole_save ? 32 << 20 : 256 << 10;
  const auto one_in = std::min(sparseness * replica.holders, total_bytes / free_bytes);
  if (replica.bytes <= 4096 || one_in <= 1) return {0, replica.bytes, replica.bytes};
  // Bytes without an address cost a transfer for each window.
  const auto windows = addressable
                           ? std::max<std::int64_t>(replica.bytes / (least_window * one_in), 4)
                           : std::clamp<std::int64_t>(replica.bytes >> 22, 1, 8);
  const auto stride = replica.bytes / windows / line * line;
  const auto window = std::min(stride, round_up(std::max(stride / one_in, least_window), line));
  const auto places = static_cast<std::uint64_t>((stride - window) / line + 1);
  return {static_cast<std::int64_t>(digest_of({&turn, 1}) % places) * line, window, stride};
}

/// Windows are gathered before they are hashed, so that their cache misses overlap.
std::uint64_t hash_of(Piece& piece, std::int64_t bytes, const Sample& sample,
                      std::span<std::byte> room) {
  const std::byte* live = piece.address();
  std::uint64_t hash = 0;
  std::int64_t used = 0;
  const auto fold = [&](std::span<const std::byte> part) {
    hash = digest_of(std::array{hash, checksum(part)});
    ProgressListener::note();
  };
  for (auto start = sample.first; start < bytes; start += sample.stride) {
    if (const auto ahead = start + 8 * sample.stride; live != nullptr && ahead < bytes)
      __builtin_prefetch(live + ahead);
    const auto end = std::min(start + sample.window, bytes);
    for (auto at = start; at < end;) {
      const auto size = std::min(end - at, std::ssize(room) - used);
      if (live != nullptr && size == std::ssize(room)) {
        fold({live + at, room.size()});
      } else {
        if (live == nullptr) piece.read(at, room.subspan(used, size));
        if (live != nullptr) std::memcpy(&room[used], live + at, size);
        used += size;
        if (used == std::ssize(room)) fold(room.first(std::exchange(used, 0)));
      }
      at += size;
    }
  }
  fold(room.first(used));
  return hash;
}

}  // namespace

void ReplicaCheck::mark_drifted(std::vector<Declared>& tensors) const {
  if (drifted_.empty()) return;
  for (Declared& tensor : tensors) {
    TensorFacts& facts = tensor.claim.facts;
    facts.drifted = drifted_.contains(without_holder(facts.key)) ||
                    drifted_.contains({facts.key.component, facts.tied_to});
  }
}

bool ReplicaCheck::passes(Comm& comm, const std::shared_ptr<const SavePlan>& plan,
                          const LocalTiles& tiles, Stall stall) {
  if (!strict_ && checked_plan_.lock() == plan) {
    ++samplings_;
    const auto hash = [&](const Replica& replica) {
      const Sample sample = sample_of(replica, plan->layouts[replica.tensor].facts.addressable,
                                      replicated_bytes_, stall, samplings_);
      return hash_of(tiles.piece(replica.tensor, replica.tile), replica.bytes, sample,
                     bounce_.get(gathered_bytes));
    };
    if (replicated_bytes_ == 0) return true;
    const Stopwatch stopwatch;
    const bool equal = hashes_agree(comm, *plan, hash);
    log_.debug("compared samples of the replicas in {:.4f} s", stopwatch.seconds());
    if (equal) return true;
  }
  checked_plan_.reset();
  if (!passes_whole(comm, *plan, tiles)) return false;
  checked_plan_ = plan;
  replicated_bytes_ = 0;
  for (const TensorLayout& layout : plan->layouts) {
    if (!is_replicated(layout)) continue;
    replicated_bytes_ += layout.facts.bytes();
    once_equal_.insert(without_holder(layout.facts.key).text());
  }
  return true;
}

bool ReplicaCheck::passes_whole(Comm& comm, const SavePlan& plan, const LocalTiles& tiles) {
  std::vector<RankText> trusted;
  std::vector<RankText> untried;
  const auto hash = [&](const Replica& replica) {
    const auto found = hash_of(tiles.piece(replica.tensor, replica.tile), replica.bytes,
                               {0, replica.bytes, replica.bytes}, bounce_.get(plan.block_bytes));
    const TensorLayout& layout = plan.layouts[replica.tensor];
    TensorKey key = layout.facts.key;
    const bool was_equal = !strict_ && once_equal_.contains(without_holder(key).text());
    if (const Region region = layout.region(replica.tile);
        region.size() < volume(layout.facts.shape))
      key.holder += region_text(region);
    (was_equal ? trusted : untried).push_back({key, "checksum " + to_hex(found), comm.rank()});
    return found;
  };
  if (hashes_agree(comm, plan, hash)) return true;
  require_equal(comm, std::move(untried), "save: compare replicas",
                "ranks that hold the same piece have different bytes; give it another placement, "
                "or keep the replicas equal");
  std::vector<std::string> names;
  for (const TensorKey& key : differing_keys(comm, std::move(trusted))) {
    if (drifted_.insert(without_holder(key)).second) names.push_back(without_holder(key).text());
  }
  log_.warning(
      "replicas have drifted apart, so from now on the lowest rank's are stored, and a resume "
      "gives those to all ranks:{}",
      bullets(names));
  return false;
}

}  // namespace shardkeep
