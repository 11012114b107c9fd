#include "engine/replica_check.hpp"

#include "base/hash.hpp"
#include "base/text.hpp"
#include "device/digests.hpp"
#include "layout/replica_copies.hpp"
#include "state/local_tiles.hpp"

namespace shardkeep {
namespace {

constexpr std::int64_t part_bytes = 4 << 20;

std::uint64_t hash_of(Piece& piece, std::int64_t bytes, Buffer& bounce) {
  std::byte* live = piece.address();
  std::uint64_t hash = 0;
  for (std::int64_t at = 0; at < bytes; at += part_bytes) {
    const auto size = std::min(part_bytes, bytes - at);
    const auto part = live != nullptr ? std::span(live + at, size) : bounce.get(size);
    if (live == nullptr) piece.read(at, part);
    hash = digest_of(std::array{hash, checksum(part)});
    ProgressListener::note();
  }
  return hash;
}

}  // namespace

std::vector<int> ReplicaCheck::differing(Comm& comm, const Agreement& state,
                                         const std::vector<Declared>& tensors,
                                         const std::vector<int>& replicated) {
  // The lowest holder of a piece takes away what the others add, so equal replicas sum to zero.
  std::vector<std::uint64_t> sums(replicated.size());
  comm.run_phase("save: hash replicas", [&] {
    const LocalTiles tiles(state.layouts, tensors, comm.rank());
    const auto add = [&](std::size_t i, TileId tile, std::uint64_t digest) {
      const Tiling& tiling = state.layouts[replicated[i]].tilings[tile.tiling];
      const std::uint64_t mark = digest_of(std::array{
          digest, static_cast<std::uint64_t>(tile.tiling), static_cast<std::uint64_t>(tile.index)});
      const bool is_lowest = tiling.holder(tile.index, 0) == comm.rank();
      sums[i] += is_lowest ? mark - mark * tiling.holders.size() : mark;
    };
    std::vector<SizedPiece> to_fold;
    std::vector<std::pair<std::size_t, TileId>> folded;
    for (std::size_t i = 0; i < replicated.size(); ++i) {
      const TensorLayout& layout = state.layouts[replicated[i]];
      if (state.twin_of(replicated[i]) >= 0) continue;
      for (const TileId tile : layout.tiles_of(comm.rank())) {
        if (layout.tilings[tile.tiling].holders.size() == 1) continue;
        const auto bytes = layout.region(tile).size() * element_bytes(layout.facts.dtype);
        Piece& piece = tiles.piece(replicated[i], tile);
        if (layout.facts.on_device) {
          to_fold.push_back({&piece, bytes});
          folded.emplace_back(i, tile);
        } else {
          add(i, tile, hash_of(piece, bytes, bounce_));
        }
      }
    }
    const auto digests = folded_digests(to_fold);
    for (std::size_t i = 0; i < digests.size(); ++i)
      add(folded[i].first, folded[i].second, digests[i]);
  });
  sums = comm.reduce(std::move(sums), [](auto& all, const auto& later) {
    std::ranges::transform(all, later, all.begin(), std::plus{});
  });
  std::vector<int> found;
  for (std::size_t i = 0; i < sums.size(); ++i) {
    const int twin = state.twin_of(replicated[i]);
    const auto hashed = std::ranges::lower_bound(replicated, twin < 0 ? replicated[i] : twin);
    if (sums[hashed - replicated.begin()] != 0) found.push_back(replicated[i]);
  }
  return comm.broadcast(std::move(found));
}

std::vector<int> ReplicaCheck::drifted(Comm& comm, const Agreement& state,
                                       const std::vector<Declared>& tensors) {
  std::vector<int> replicated;
  for (int tensor = 0; tensor < std::ssize(state.layouts); ++tensor) {
    if (has_replicas(state.layouts[tensor])) replicated.push_back(tensor);
  }
  if (replicated.empty()) return {};
  const auto found = differing(comm, state, tensors, replicated);
  const auto name_of = [&](int one) { return without_holder(state.layouts[one].facts.key).text(); };

  std::vector<std::string> refused;
  std::vector<std::string> drifted;
  for (const int tensor : found) {
    const TensorFacts& facts = state.layouts[tensor].facts;
    if (facts.buffer) continue;
    const bool may_differ = facts.may_differ || once_equal_.contains(name_of(tensor));
    (may_differ && !strict_ && !facts.is_json ? drifted : refused).push_back(name_of(tensor));
  }
  if (!refused.empty()) {
    fail(ErrorKind::misuse,
         "ranks that hold the same piece have different bytes; give it another placement, such as "
         "per rank, or keep the replicas equal:{}",
         bullets(refused));
  }
  for (const int tensor : replicated) once_equal_.insert(name_of(tensor));
  std::erase_if(drifted, [&](const std::string& name) { return !announced_.insert(name).second; });
  if (!drifted.empty()) {
    log_.warning(
        "replicas have drifted apart, so each rank's are stored, and a restore on other ranks "
        "needs lowest_rank:{}",
        bullets(drifted));
  }
  return found;
}

}  // namespace shardkeep
