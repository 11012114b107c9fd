#include "store/folder/file_set.hpp"

#include "base/buffer.hpp"
#include "base/hash.hpp"
#include "catalog/document.hpp"
#include "layout/plan.hpp"

namespace shardkeep {

FileSet::FileSet(std::span<const TensorLayout> layouts, std::span<const int> twins,
                 const FileMap& map, const Manifest& referenced) {
  const auto offsets = map.offsets(
      [&](int tensor) { return referenced.find(layouts[tensor].facts.key) == nullptr; });
  places_.reserve(layouts.size());
  while (places_.size() < layouts.size()) {
    const auto first = static_cast<int>(places_.size());
    const std::string& component = layouts[first].facts.key.component;
    std::vector<TensorKey> keys;
    for (auto i = places_.size(); i < layouts.size() && layouts[i].facts.key.component == component;
         ++i) {
      keys.push_back(layouts[i].facts.key);
    }
    const auto paths = dataset_paths(keys);
    hdf5::FileSpec spec;
    std::vector<TensorKey> written;
    std::int64_t end = file_header_bytes;
    std::int64_t blocks = 0;
    for (int tensor = first; const std::string& path : paths) {
      const TensorFacts& facts = layouts[tensor].facts;
      const int stored_as = twins[tensor] >= 0 ? twins[tensor] : tensor;
      Place& place = places_.emplace_back(file_count(), -1, blocks, stored_as, path);
      if (const TensorInfo* old = referenced.find(layouts[stored_as].facts.key)) {
        spec.links.push_back({path, old->dataset, old->file});
      } else if (stored_as != tensor) {
        spec.links.push_back({path, paths[stored_as - first], {}});
      } else {
        place.dataset = static_cast<int>(spec.datasets.size());
        spec.datasets.push_back({path, facts.dtype, facts.shape, facts.own_name});
        spec.datasets.back().offset = offsets[tensor];
        written.push_back(facts.key);
        end = std::max(end, offsets[tensor] + facts.bytes());
        blocks += block_count(facts.bytes(), referenced.block_bytes);
      }
      ++tensor;
    }
    spec.datasets.push_back({std::string(checksums_dataset), DType::uint64, {blocks}, {}});
    // Rank 0 writes the table, and the metadata behind it, so those start a page.
    if (blocks > 0)
      spec.datasets.back().offset =
          round_up(end, std::max<std::int64_t>(map.grain().page_bytes, 8));
    files_.push_back({data_file_name(component),
                      {first, std::ssize(places_)},
                      std::move(spec),
                      std::move(written)});
  }
}

const hdf5::FileImage& FileSet::lay_out(int file, Manifest& manifest) {
  Member& member = files_[file];
  hdf5::FileImage& image = member.image;
  std::string users_attributes = to_text(manifest.attributes);
  for (std::size_t i = 0; i < member.keys.size(); ++i) {
    const Json& own = member.spec.datasets[i].attributes = attributes_of(manifest, member.keys[i]);
    if (!own.empty()) users_attributes += fmt::format("{} {}", i, to_text(own));
  }
  if (users_attributes != member.attributes) {
    // Both stand-ins have the length of the id, which is more than that of any step.
    const std::string id = random_id();
    const std::string step = random_id();
    Json attributes = manifest.attributes;
    attributes["shardkeep/format"] = format_version;
    attributes["shardkeep/version_id"] = id;
    attributes["shardkeep/step"] = step;
    image = hdf5::lay_out(member.spec, attributes);
    member.attributes = std::move(users_attributes);
    member.id_at = image.metadata.find(id);
    member.step_at = image.metadata.find(step);
  }
  // The id and the step are all that differs between saves. As text they lie in HDF5's global heap,
  // which has no checksum to update.
  std::string step = std::to_string(manifest.step);
  step.resize(manifest.id.size(), '\0');
  image.metadata.replace(member.id_at, manifest.id.size(), manifest.id);
  image.metadata.replace(member.step_at, step.size(), step);
  manifest.files[member.name] = {image.bytes, manifest.id, image.extents, checksum(image.metadata)};
  return image;
}

std::int64_t FileSet::offset_of(int tensor) const {
  const Place& place = places_[tensor];
  return place.dataset < 0 ? -1 : files_[place.file].image.offsets[place.dataset];
}

std::pair<std::int64_t, std::vector<std::uint64_t>> FileSet::checksum_table(
    int file, std::span<const std::vector<std::uint64_t>> checksums) const {
  const Member& member = files_[file];
  std::vector<std::uint64_t> table;
  for (auto tensor = member.tensors.begin; tensor < member.tensors.end; ++tensor)
    table.insert(table.end(), checksums[tensor].begin(), checksums[tensor].end());
  return {member.image.offsets.back(), std::move(table)};
}

void FileSet::list_tensors(std::span<const TensorLayout> layouts,
                           std::span<const std::vector<std::uint64_t>> checksums,
                           Manifest& manifest) const {
  std::vector<TensorInfo> tensors;
  tensors.reserve(layouts.size() + manifest.tensors.size());
  std::vector<std::int64_t> tables;
  for (int tensor = 0; tensor < std::ssize(layouts); ++tensor) {
    const TensorFacts& facts = layouts[tensor].facts;
    const int stored_as = places_[tensor].stored_as;
    const Place& place = places_[stored_as];
    if (place.dataset >= 0) {
      const Member& file = files_[place.file];
      tensors.push_back({facts.key, facts.dtype, facts.shape, file.name, places_[tensor].path,
                         offset_of(stored_as), digest_of(checksums[stored_as]), facts.is_json});
      tables.push_back(file.image.offsets.back() + 8 * place.first_block);
    } else if (stored_as != tensor) {
      const TensorInfo* twin = manifest.find(layouts[stored_as].facts.key);
      tensors.emplace_back(*twin).key = facts.key;
      tables.push_back(manifest.checksum_offsets[twin - manifest.tensors.data()]);
    }
  }
  std::ranges::move(manifest.tensors, std::back_inserter(tensors));
  std::ranges::copy(manifest.checksum_offsets, std::back_inserter(tables));
  manifest.tensors = std::move(tensors);
  manifest.checksum_offsets = std::move(tables);
  sort_tensors(manifest);
}

}  // namespace shardkeep
