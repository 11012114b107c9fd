#include "engine/file_set.hpp"

#include "base/hash.hpp"
#include "base/text.hpp"
#include "catalog/document.hpp"
#include "layout/plan.hpp"

namespace shardkeep {
namespace {

std::int64_t alignment_for(const Transfer& transfer) {
  constexpr std::int64_t page_bytes = 4096;
  const auto stripe = transfer.hints.find("striping_unit");
  if (stripe == transfer.hints.end()) return page_bytes;
  return std::clamp(parse_integer(stripe->second).value_or(0), page_bytes, max_block_bytes);
}

const hdf5::FileImage& image_of(const FileSet::Member& file, const Manifest& manifest) {
  FileSet::LastImage& last = file.last;
  std::string users_attributes = to_text(manifest.attributes);
  if (users_attributes == last.attributes) {
    // The id is all that differs. It lies in HDF5's global heap, which has no checksum to update.
    last.image.metadata.replace(last.image.metadata.find(last.version_id), manifest.id.size(),
                                manifest.id);
  } else {
    Json attributes = manifest.attributes;
    attributes["shardkeep/format"] = format_version;
    attributes["shardkeep/version_id"] = manifest.id;
    last.image = lay_out(file.spec, attributes);
    last.attributes = std::move(users_attributes);
  }
  last.version_id = manifest.id;
  return last.image;
}

}  // namespace

FileSet arrange_files(const std::vector<TensorLayout>& layouts, const std::vector<int>& twins,
                      const std::vector<Borrowed>& borrowed, const Transfer& transfer) {
  FileSet set;
  set.places.resize(layouts.size());
  for (std::size_t first = 0; first < layouts.size();) {
    const std::string& component = layouts[first].facts.key.component;
    std::vector<TensorKey> keys;
    for (auto i = first; i < layouts.size() && layouts[i].facts.key.component == component; ++i) {
      keys.push_back(layouts[i].facts.key);
    }
    const auto paths = dataset_paths(keys);
    const auto file = static_cast<int>(set.files.size());
    hdf5::FileSpec spec;
    spec.aligned_from = std::max(transfer.block_bytes, alignment_for(transfer));
    spec.alignment_bytes = alignment_for(transfer);
    std::int64_t blocks = 0;
    for (std::size_t i = 0; i < paths.size(); ++i) {
      if (twins[first + i] >= 0) continue;
      const TensorFacts& facts = layouts[first + i].facts;
      FileSet::Place& place = set.places[first + i];
      place = {file, static_cast<int>(spec.datasets.size()), blocks, paths[i], {}};
      if (!borrowed.empty() && !borrowed[first + i].file.empty()) {
        place.borrowed = borrowed[first + i];
        spec.links.push_back({paths[i], place.borrowed.dataset, place.borrowed.file});
        continue;
      }
      spec.datasets.push_back({paths[i], facts.dtype, facts.shape, facts.own_name});
      blocks += block_count(facts.bytes(), transfer.block_bytes);
    }
    for (std::size_t i = 0; i < paths.size(); ++i) {
      if (twins[first + i] < 0) continue;
      FileSet::Place& place = set.places[first + i] = set.places[twins[first + i]];
      spec.links.push_back({paths[i],
                            place.borrowed.file.empty() ? place.path : place.borrowed.dataset,
                            place.borrowed.file});
      place.path = paths[i];
    }
    spec.datasets.push_back({std::string(checksums_dataset), DType::uint64, {blocks}, {}});
    set.files.push_back({data_file_name(component), std::move(spec)});
    first += keys.size();
  }
  return set;
}

std::vector<CreatedFile> create_files(const FileSet& files, const fs::path& folder,
                                      const Transfer& transfer, Manifest& manifest) {
  std::vector<CreatedFile> created;
  for (const FileSet::Member& member : files.files) {
    const fs::path path = folder / member.name;
    const hdf5::FileImage& image = image_of(member, manifest);
    if (!transfer.hints.empty()) hdf5::create_with_hints(path, transfer.hints);
    File file = File::open_to_write(path);
    created.push_back({image.offsets, image.write_to(file)});
    manifest.files[member.name] = {image.bytes, manifest.id, image.extents,
                                   checksum(image.metadata)};
  }
  return created;
}

}  // namespace shardkeep
