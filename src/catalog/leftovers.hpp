// Deleting. Everything here takes folders that are already named `.partial` or `.trash`.
#pragma once

#include "base/log.hpp"
#include "catalog/paths.hpp"

namespace shardkeep {

/// Frees the space of an unfinished version, and keeps its folder as a record of its number.
void empty_partial(const fs::path& folder);

/// Deletes the files that we made in a `.trash` version, then the folder. If someone else's files
/// are there, the folder stays as `.leftovers`.
void delete_trash(const RunPaths& paths, Version version, const Log& log);

}  // namespace shardkeep
