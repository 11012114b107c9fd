#pragma once

#include "catalog/model_files.hpp"

namespace shardkeep {

/// Writes them into a new version's folder as one HDF5 file, syncs it, and adds it to the manifest.
/// Returns its name. The caller has passed the gate.
std::string write_model_files(const ModelFiles& files, const fs::path& folder, Manifest& manifest);

}  // namespace shardkeep
