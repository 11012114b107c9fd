#include "engine/carry.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace shardkeep {

void carry_components(const Located& parent, const std::function<bool(const std::string&)>& carried,
                      const fs::path& folder, Manifest& manifest) {
  const Manifest& old = parent.manifest;
  for (const auto& [component, values] : old.values) {
    if (carried(component)) manifest.values[component] = values;
  }
  std::vector<std::pair<TensorInfo, std::int64_t>> tensors;
  tensors.reserve(manifest.tensors.size() + old.tensors.size());
  for (std::size_t i = 0; i < manifest.tensors.size(); ++i) {
    tensors.emplace_back(std::move(manifest.tensors[i]), manifest.checksum_offsets[i]);
  }
  for (std::size_t i = 0; i < old.tensors.size(); ++i) {
    const TensorInfo& tensor = old.tensors[i];
    if (!carried(tensor.key.component)) continue;
    if (old.block_bytes != manifest.block_bytes) {
      fail(ErrorKind::misuse, "{:?} cannot be carried unless block_bytes stays {}",
           tensor.key.component, old.block_bytes);
    }
    tensors.emplace_back(tensor, old.checksum_offsets[i]);
    // The component's own file may hold nothing but links, which h5py needs.
    for (const std::string& name : {tensor.file, data_file_name(tensor.key.component)}) {
      const auto file = old.files.find(name);
      if (file != old.files.end() && manifest.files.insert(*file).second) {
        link_or_copy(parent.folder / name, folder / name);
      }
    }
  }
  std::ranges::sort(tensors, {}, [](const auto& entry) -> auto& { return entry.first.key; });
  manifest.tensors.clear();
  manifest.checksum_offsets.clear();
  for (auto& [tensor, offset] : tensors) {
    manifest.tensors.push_back(std::move(tensor));
    manifest.checksum_offsets.push_back(offset);
  }
}

}  // namespace shardkeep
