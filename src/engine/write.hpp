#pragma once

#include <functional>

#include "engine/save_planner.hpp"

namespace shardkeep {

/// Collective. Gives the sink every block that it wants, and returns once they are durable. One
/// round is exchanged and hashed while the sink writes the one before. `on_rounds_done` is told how
/// many rounds no longer need their tiles.
void write_blocks(Comm& comm, const SavePlan& plan, const LocalTiles& tiles, Scratch& scratch,
                  BlockSink& sink, const std::function<void(int rounds)>& on_rounds_done = {});

/// Collective. Moves and hashes every block without writing it. Rank 0 gets each tensor's digest.
[[nodiscard]] std::vector<std::uint64_t> digests_of(Comm& comm, const SavePlan& plan,
                                                    const LocalTiles& tiles, Scratch& scratch);

}  // namespace shardkeep
