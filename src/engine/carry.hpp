#pragma once

#include <set>
#include <string>

#include "catalog/catalog.hpp"

namespace shardkeep {

/// Gives a new version, in `folder`, the components of `parent` that are not among `own`. Their
/// files are linked, so it costs no copy.
void carry_components(const Located& parent, const std::set<std::string>& own,
                      const fs::path& folder, Manifest& manifest);

}  // namespace shardkeep
