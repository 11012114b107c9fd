#include "store/s3/bucket_index.hpp"

#include "base/clock.hpp"
#include "catalog/marks.hpp"
#include "catalog/retention.hpp"

namespace shardkeep {

void BucketIndex::list_objects() {
  etags_.clear();
  for (auto& object : bucket().list(paths().root()))
    etags_[object.address] = std::move(object.etag);
}

void BucketIndex::look_at(const fs::path& address) {
  const auto object = bucket().head(address);
  etags_.erase(address);
  if (object) etags_[address] = object->etag;
}

void BucketIndex::note_version(const fs::path& folder, const Manifest& manifest) {
  etags_[folder / manifest_name] = manifest.id;
  for (const auto& [name, file] : manifest.files) etags_.try_emplace(folder / name);
  remember(folder, manifest.id, manifest);
}

void BucketIndex::remember(const fs::path& folder, std::string etag, Manifest manifest) {
  manifest.tensors = std::vector<TensorInfo>();  // Thousands of these may be kept.
  manifest.checksum_offsets = std::vector<std::int64_t>();
  manifest.values.clear();
  manifests_[folder] = {std::move(etag), std::move(manifest)};
}

void BucketIndex::remove(const std::string& address) {
  bucket().remove(address);
  etags_.erase(address);
}

std::string BucketIndex::etag_of(const fs::path& address) const {
  const auto found = etags_.find(address);
  return found == etags_.end() ? "" : found->second;
}

const Manifest* BucketIndex::manifest_at(const fs::path& folder) {
  const std::string etag = etag_of(folder / manifest_name);
  if (etag.empty()) return nullptr;
  if (manifests_[folder].first != etag)
    remember(folder, etag, sound_manifest(folder, paths().storage()).value_or(Manifest{}));
  const Manifest& manifest = manifests_[folder].second;
  return manifest.id.empty() ? nullptr : &manifest;
}

const Manifest* BucketIndex::whole_at(const fs::path& folder) {
  const Manifest* manifest = manifest_at(folder);
  const auto is_listed = [&](const auto& file) { return etags_.contains(folder / file.first); };
  return manifest != nullptr && std::ranges::all_of(manifest->files, is_listed) ? manifest
                                                                                : nullptr;
}

void BucketIndex::prune(const Catalog& run, const Keep& keep) {
  const History& history = run.history();
  const RunPaths& there = paths();
  if (history.current != history.highest) return;  // A switch deletes nothing.
  const Marks marks = read_marks(run.paths());
  std::map<Version, std::vector<std::string>> files;
  for (const auto& [address, etag] : etags_) {
    const fs::path folder = fs::path(address).parent_path();
    const auto number = version_folder_named(folder.filename());
    if (number && folder == there.version(number->version) && number->version <= history.current)
      files[number->version].push_back(address);
  }
  std::vector<Summary> listings;
  for (const auto& [version, addresses] : files) {
    if (!etags_.contains(there.version(version) / manifest_name)) {
      if (marks.pinned.contains(version)) continue;  // Another push may be uploading it.
      for (const auto& address : addresses) {
        const auto object = bucket().head(address);
        if (object && object->label.starts_with(history.run_id)) remove(address);
      }
      continue;
    }
    const Manifest* manifest =
        keeps_everything(keep) ? nullptr : manifest_at(there.version(version));
    if (manifest == nullptr || manifest->run_id != history.run_id ||
        history.damaged.contains(version))
      continue;
    Summary& listing = listings.emplace_back(listing_of(*manifest));
    place_listing(history, marks, listing);
    // A metric that an evaluator attached is only in a folder, and that may be lost.
    listing.pinned = listing.pinned || (version <= found_current_ && keep.best &&
                                        !flatten(listing.metrics).contains(keep.best->metric));
  }
  for (const Version version : expired(listings, keep, wall_seconds())) {
    const fs::path folder = there.version(version);
    remove(folder / manifest_name);  // From here on it is unfinished, and no version.
    for (const auto& [name, file] : manifests_.at(folder).second.files) remove(folder / name);
    manifests_.erase(folder);
  }
}

}  // namespace shardkeep
