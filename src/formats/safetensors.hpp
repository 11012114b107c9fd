// The safetensors format: 8 bytes of length, a JSON header, and the tensors' bytes end to end.
#pragma once

#include "formats/output.hpp"
#include "store/block_source.hpp"

namespace shardkeep {

/// The file or index that a path means, if it looks like safetensors. A folder may have either.
[[nodiscard]] std::optional<fs::path> find_safetensors(const fs::path& path);

/// The weights as the component `model`, with their metadata in the provenance. All is validated
/// here.
[[nodiscard]] std::shared_ptr<BlockSource> open_safetensors(const fs::path& file_or_index);

void write_safetensors(const Contents& version, const fs::path& destination, const Export& options,
                       const Progress& progress);

}  // namespace shardkeep
