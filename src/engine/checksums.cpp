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
  std::optional<Mover> mover;
  comm.together("save: prepare to compare", [&] {
    mover.emplace(comm, plan.layouts, tiles, plan.block_bytes, scratch, errors);
  });
  BlockChecksums checksums;
  for (const Round& round : plan.rounds) {
    const auto blocks = mover->blocks_of(round);
    mover->collect(round, blocks);
    for (std::size_t i = 0; i < blocks.size(); ++i) checksums.add(round.owned[i], blocks[i]);
  }
  comm.agree("save: compare", errors.get());
  std::vector<std::uint64_t> digests;
  for (const auto& table : checksums.gather(comm, plan)) digests.push_back(digest_of(table));
  return digests;
}

}  // namespace shardkeep
