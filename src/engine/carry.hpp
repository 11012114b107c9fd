#pragma once

#include <functional>
#include <string>

#include "catalog/catalog.hpp"

namespace shardkeep {

/// Gives a new version, in `folder`, the components of `parent` that are `carried`. Their
/// files are linked, so it costs no copy.
void carry_components(const Located& parent, const std::function<bool(const std::string&)>& carried,
                      const fs::path& folder, Manifest& manifest);

}  // namespace shardkeep
