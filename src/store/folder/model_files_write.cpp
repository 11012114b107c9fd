#include "store/folder/model_files_write.hpp"

#include "base/folder.hpp"
#include "base/hash.hpp"
#include "catalog/document.hpp"
#include "store/hdf5/image.hpp"

namespace shardkeep {

std::string write_model_files(const ModelFiles& files, const fs::path& folder, Manifest& manifest) {
  std::vector<TensorKey> keys;
  hdf5::FileSpec spec;
  for (const auto& [component, named] : files) {
    for (const auto& [name, bytes] : named) {
      keys.push_back({.name = fmt::format("{}/{}", component, name)});
      spec.datasets.push_back({{}, DType::uint8, {std::ssize(bytes)}});
    }
  }
  for (std::size_t i = 0; const std::string& path : dataset_paths(keys))
    spec.datasets[i++].path = path;
  const hdf5::FileImage image = hdf5::lay_out(
      spec, {{"shardkeep/format", format_version}, {"shardkeep/version_id", manifest.id}});

  std::string whole(image.bytes, '\0');
  for (const Extent& extent : image.metadata_extents())
    std::ranges::copy(extent.bytes,
                      std::as_writable_bytes(std::span(whole)).begin() + extent.offset);
  DataFile file{image.bytes, manifest.id, {{0, image.bytes}}};
  auto offset = image.offsets.begin();
  for (const auto& [component, named] : files) {
    for (const auto& [name, bytes] : named) {
      std::ranges::copy(bytes, whole.begin() + *offset);
      file.model_files[component][name] = {*offset, *offset + std::ssize(bytes)};
      ++offset;
    }
  }
  file.metadata_checksum = checksum(whole);
  std::string name = file.linked_name = linked_file_name("model-files.h5", manifest.id);
  write_file(folder / name, whole);
  manifest.files[name] = std::move(file);
  return name;
}

}  // namespace shardkeep
