#include "engine/checksums.hpp"

#include "base/hash.hpp"
#include "base/wire.hpp"

namespace shardkeep {
namespace {

struct BlockChecksum {
  int tensor = 0;
  std::int64_t offset_bytes = 0;
  std::uint64_t value = 0;

  static auto fields(auto& self) { return std::tie(self.tensor, self.offset_bytes, self.value); }
};

}  // namespace

void BlockChecksums::add(const OwnedBlock& block, std::span<const std::byte> bytes) {
  wire::append(packed_, BlockChecksum{block.tensor, block.bytes.begin, checksum(bytes)});
}

std::vector<std::vector<std::uint64_t>> BlockChecksums::gather(Comm& comm,
                                                               const SavePlan& plan) const {
  std::vector<std::vector<std::uint64_t>> tensors(plan.layouts.size());
  for (const auto& [tensor, offset, value] :
       wire::unpack_all<BlockChecksum>(comm.gather(packed_))) {
    tensors[tensor].resize(block_count(plan.layouts[tensor].facts.bytes(), plan.block_bytes));
    tensors[tensor][offset / plan.block_bytes] = value;
  }
  return tensors;
}

std::vector<std::uint64_t> digests_of(Comm& comm, const SavePlan& plan, const LocalTiles& tiles,
                                      Scratch& scratch) {
  FirstError errors;
  std::optional<BlockExchange> mover;
  comm.run_phase("save: prepare to compare", [&] {
    mover.emplace(comm, plan.layouts, tiles, plan.block_bytes, scratch, errors);
  });
  BlockChecksums checksums;
  for (const Round& round : plan.rounds) {
    const auto blocks = mover->blocks_of(round);
    mover->collect(round, blocks);
    for (std::size_t i = 0; i < blocks.size(); ++i) checksums.add(round.owned[i], blocks[i]);
    comm.timeout().note_progress();
  }
  comm.agree("save: compare", errors.get());
  std::vector<std::uint64_t> digests;
  for (const auto& table : checksums.gather(comm, plan)) digests.push_back(digest_of(table));
  return digests;
}

void check_replicas(Comm& comm, const SavePlan& plan, const LocalTiles& tiles) {
  std::vector<DeclaredValue> digests;
  comm.run_phase("save: hash replicas", [&] {
    Buffer bounce;
    for (int tensor = 0; tensor < std::ssize(plan.layouts); ++tensor) {
      const TensorLayout& layout = plan.layouts[tensor];
      for (const TileId tile : layout.tiles_of(comm.rank())) {
        if (layout.tilings[tile.tiling].holders.size() == 1) continue;
        const Region region = layout.region(tile);
        const auto bytes = region.size() * element_bytes(layout.facts.dtype);
        std::vector<std::uint64_t> checksums;
        for (std::int64_t at = 0; at < bytes; at += plan.block_bytes) {
          const auto size = std::min(plan.block_bytes, bytes - at);
          std::byte* live = tiles.address(tensor, tile, at);
          const auto block = live == nullptr ? bounce.get(size) : std::span(live, size);
          if (live == nullptr) tiles.piece(tensor, tile).read(at, block);
          checksums.push_back(checksum(block));
          ProgressListener::note();
        }
        TensorKey key = layout.facts.key;
        if (region.size() < volume(layout.facts.shape)) key.holder += region_text(region);
        digests.push_back(
            {std::move(key), "checksum " + to_hex(digest_of(checksums)), comm.rank()});
      }
    }
  });
  require_equal(comm, digests,
                "ranks that hold the same piece have different bytes; give it another placement, "
                "or keep the replicas equal");
}

}  // namespace shardkeep
