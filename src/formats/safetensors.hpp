// The safetensors format: 8 bytes of length, a JSON header, and the tensors' bytes end to end.
#pragma once

#include "formats/hub.hpp"
#include "store/block_source.hpp"

namespace shardkeep {

/// The file or index that a path means, if it looks like safetensors. A folder may have either.
[[nodiscard]] std::optional<fs::path> find_safetensors(const fs::path& path);

/// The weights as the component `model`, with their metadata in the provenance. All is validated
/// here.
[[nodiscard]] std::shared_ptr<BlockSource> open_safetensors(const fs::path& file_or_index);

/// A tensor as an export writes it.
struct Outgoing {
  std::string name;
  DType dtype = DType::uint8;
  Shape shape;
  ReadBytes read;

  [[nodiscard]] std::int64_t bytes() const { return volume(shape) * element_bytes(dtype); }
};

/// A component's tensors as they are stored. It warns of the values, which have no place.
[[nodiscard]] std::vector<Outgoing> outgoing_tensors(const Contents& version,
                                                     const std::string& component);

/// Reads the tensors in their order, but for that of their elements' sizes within a shard. A folder
/// gets the `files` too, and the metadata is that of the `version`.
void write_safetensors(const VersionInfo& version, const std::vector<Outgoing>& tensors,
                       const FolderFiles& files, const fs::path& destination, const Export& options,
                       const Progress& progress);

}  // namespace shardkeep
