#include "engine/save_plan.hpp"

#include "base/hash.hpp"
#include "catalog/manifest.hpp"

namespace shardkeep {

std::shared_ptr<const SavePlan> SavePlanner::plan(Comm& comm, const Walked& walked,
                                                  const Transfer& transfer,
                                                  const Scratch& scratch) {
  std::string claims = wire::pack(walked.annotations);
  for (const Declared& tensor : walked.tensors) wire::append(claims, tensor.claim);
  if (comm.all(plan_ && claims == claims_)) return plan_;

  plan_.reset();
  Agreement agreement = agree_on_state(comm, walked, Direction::save);
  auto plan = std::make_shared<SavePlan>();
  comm.run_phase("save: plan", [&] {
    if (std::ssize(agreement.layouts) > max_tensors) {
      fail(ErrorKind::misuse, "{} tensors are above the limit of {}", agreement.layouts.size(),
           max_tensors);
    }
    for (int tensor = 0; tensor < std::ssize(agreement.layouts); ++tensor) {
      plan->twins.push_back(agreement.twin_of(tensor));
    }
    for (const auto& [kind, key] : agreement.annotations) {
      if (kind == Annotation::Kind::component) plan->components.insert(key.component);
    }
    plan->layouts = std::move(agreement.layouts);
    for (std::size_t tensor = 0; tensor < plan->twins.size(); ++tensor) {
      if (plan->twins[tensor] >= 0) plan->layouts[tensor].tilings.clear();
    }
    plan->block_bytes = transfer.block_bytes;
  });
  plan->rounds = plan_rounds(comm, plan->layouts, Direction::save, transfer.block_bytes, scratch);
  claims_ = std::move(claims);
  return plan_ = std::move(plan);
}

void check_replicas(Comm& comm, const SavePlan& plan, const LocalTiles& tiles) {
  std::vector<DeclaredValue> digests;
  // The first holder of a piece takes away what the others add, so equal replicas sum to zero.
  std::uint64_t sum = 0;
  comm.run_phase("save: hash replicas", [&] {
    Buffer bounce;
    for (int tensor = 0; tensor < std::ssize(plan.layouts); ++tensor) {
      const TensorLayout& layout = plan.layouts[tensor];
      for (const TileId tile : layout.tiles_of(comm.rank())) {
        const Tiling& tiling = layout.tilings[tile.tiling];
        if (tiling.holders.size() == 1) continue;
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
        const std::uint64_t mark =
            checksum(wire::pack(std::pair{digests.back().key, digests.back().text}));
        sum += tiling.holder(tile.index, 0) == comm.rank() ? mark - mark * tiling.holders.size()
                                                           : mark;
      }
    }
  });
  if (comm.all(comm.reduce(sum, [](std::uint64_t& all, std::uint64_t later) { all += later; }) ==
               0))
    return;
  require_equal(comm, std::move(digests), "save: compare replicas",
                "ranks that hold the same piece have different bytes; give it another placement, "
                "or keep the replicas equal");
}

}  // namespace shardkeep
