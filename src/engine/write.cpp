#include "engine/write.hpp"

#include "base/hash.hpp"

namespace shardkeep {
namespace {

struct BlockChecksum {
  int tensor = 0;
  std::int64_t block = 0;
  std::uint64_t value = 0;
  NonFinite non_finite = 0;  ///< What its rank has found in the tensor so far.

  static auto fields(auto& self) {
    return std::tie(self.tensor, self.block, self.value, self.non_finite);
  }
};

class DigestSink final : public BlockSink {
 public:
  [[nodiscard]] bool wants(int) const override { return true; }
  void write(const std::vector<Block>&) override {}
  void finish(const std::vector<Checksums>& checksums) override {
    for (const Checksums& table : checksums) digests.push_back(digest_of(table));
  }

  std::vector<std::uint64_t> digests;
};

}  // namespace

void write_blocks(Comm& comm, const SavePlan& plan, const LocalTiles& tiles, Scratch& scratch,
                  BlockSink& sink, const std::function<void(int)>& on_rounds_done) {
  NonFiniteTensors* found = sink.non_finite();
  FirstError errors;
  std::optional<BlockExchange> exchange;
  comm.run_phase("save: prepare", [&] {
    exchange.emplace(comm, plan.layouts, tiles, Direction::save, plan.block_bytes, scratch, errors);
    exchange->expect(plan.rounds, sink);
  });
  comm.timeout().set_phase("save: write");
  std::vector<BlockChecksum> hashed;
  for (int done = 0; Round round : plan.rounds) {
    const auto unwanted = [&](const auto& part) { return !sink.wants(part.tensor); };
    std::erase_if(round.owned, unwanted);
    std::erase_if(round.lent, unwanted);
    const auto memory = exchange->blocks_of(round, &sink);
    const Checksums checksums = exchange->gather(round, memory, found);
    std::vector<BlockSink::Block> blocks;
    for (std::size_t i = 0; i < memory.size(); ++i) {
      const OwnedBlock& block = round.owned[i];
      const bool is_finite = found == nullptr || !found->contains(block.tensor);
      hashed.push_back({block.tensor, block.bytes.begin / plan.block_bytes, checksums[i],
                        is_finite ? NonFinite{0} : found->at(block.tensor)});
      blocks.push_back({block.tensor, block.bytes.begin, memory[i], checksums[i]});
    }
    sink.write(blocks);
    comm.timeout().note_progress();
    if (on_rounds_done) on_rounds_done(done++);
  }
  sink.flush();
  if (on_rounds_done) on_rounds_done(static_cast<int>(plan.rounds.size()));
  comm.agree("save: write", errors.get());

  std::vector<Checksums> checksums(comm.is_root() ? plan.layouts.size() : 0);
  for (const auto& [tensor, block, value, non_finite] : comm.gather(std::move(hashed))) {
    checksums[tensor].resize(block_count(plan.layouts[tensor].facts.bytes(), plan.block_bytes));
    checksums[tensor][block] = value;
    if (found != nullptr && non_finite != 0) (*found)[tensor] |= non_finite;
  }
  sink.finish(checksums);
}

std::vector<std::uint64_t> digests_of(Comm& comm, const SavePlan& plan, const LocalTiles& tiles,
                                      Scratch& scratch) {
  DigestSink sink;
  write_blocks(comm, plan, tiles, scratch, sink);
  return std::move(sink.digests);
}

}  // namespace shardkeep
