#pragma once

#include <optional>
#include <span>

#include "layout/tensor_layout.hpp"

namespace shardkeep {

/// Cuts the claims' boxes into cells that do not overlap, each with all the ranks that have it. So
/// a shared face becomes a replica like any other. With `fill_gaps`, the claimants take turns to
/// hold what none has. The result is empty unless each region is a whole box. So it is for a
/// restore if a rank has a cell twice, since a tile has one place on a rank.
[[nodiscard]] std::optional<std::vector<HeldRegion>> cut_into_cells(std::span<const Claim> claims,
                                                                    bool fill_gaps,
                                                                    Direction direction);

}  // namespace shardkeep
