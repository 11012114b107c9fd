// Where the agreed tiles are not the regions that a rank has declared.
#pragma once

#include "state/agreement.hpp"

namespace shardkeep {

/// Turns regions that are whole rows into rows by id. A row that comes twice is `misuse`.
void make_rows_by_id(Declared& tensor);

/// Collective. Makes each tensor's regions and pieces those of this rank's tiles, and gives the
/// layouts of rows by id their `own_rows`. Both lists are sorted by key.
void fit_to_tiles(Comm& comm, std::vector<Declared>& tensors, std::span<TensorLayout> layouts);

}  // namespace shardkeep
