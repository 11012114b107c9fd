#include "store/s3/bucket_index.hpp"

#include "base/clock.hpp"
#include "catalog/retention.hpp"
#include "store/s3/claims.hpp"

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
  Summary listing = listing_of(manifest);
  manifest.tensors = std::vector<TensorInfo>();  // Thousands of these may be kept.
  manifest.checksum_offsets = std::vector<std::int64_t>();
  manifest.values.clear();
  manifests_[folder] = {std::move(etag), std::move(listing), std::move(manifest)};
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
  if (manifests_[folder].etag != etag)
    remember(folder, etag, sound_manifest(folder, paths().storage()).value_or(Manifest{}));
  const Manifest& manifest = manifests_[folder].manifest;
  return manifest.id.empty() ? nullptr : &manifest;
}

const Manifest* BucketIndex::whole_at(const fs::path& folder) {
  const Manifest* manifest = manifest_at(folder);
  const auto is_listed = [&](const auto& file) { return etags_.contains(folder / file.first); };
  return manifest != nullptr && std::ranges::all_of(manifest->files, is_listed) ? manifest
                                                                                : nullptr;
}

const BucketMarks& BucketIndex::marks() {
  if (std::string etag = etag_of(BucketMarks::address_in(paths())); etag != marks_etag_) {
    marks_ = BucketMarks::read(paths());
    marks_etag_ = std::move(etag);
  }
  return marks_;
}

void BucketIndex::remove_unfinished(Version version, const std::vector<std::string>& addresses,
                                    const std::string& run_id) {
  bool has_removed = false;
  for (const auto& address : addresses) {
    const auto object = bucket().head(address);
    if (object && (is_folder_claim(address) || object->label.starts_with(run_id))) {
      bucket().remove(address);
      has_removed = true;
    }
    etags_.erase(address);
  }
  // A job that we have overtaken may have finished the version meanwhile.
  const fs::path manifest = paths().version(version) / manifest_name;
  if (has_removed && bucket().head(manifest)) remove(manifest);
}

void BucketIndex::prune(const Catalog& run, const Keep& keep, const std::set<Version>& pruned) {
  const History& history = run.history();
  const RunPaths& there = paths();
  if (history.current != history.highest) return;  // A switch deletes nothing.
  std::map<Version, std::vector<std::string>> files;
  for (const auto& [address, etag] : etags_) {
    const fs::path folder = fs::path(address).parent_path();
    const auto number = version_folder_named(folder.filename());
    if (number && folder == there.version(number->version) && number->version <= history.current)
      files[number->version].push_back(address);
  }
  const Marks mirrored = marks().now();
  std::set<Version> unfinished;
  std::set<Version> unwanted;
  std::vector<Summary> listings;
  for (const auto& [version, addresses] : files) {
    const fs::path folder = there.version(version);
    if (!etags_.contains(folder / manifest_name)) {
      unfinished.insert(version);
      continue;
    }
    const Manifest* manifest = keeps_everything(keep) ? nullptr : manifest_at(folder);
    if (manifest == nullptr || manifest->run_id != history.run_id ||
        history.damaged.contains(version))
      continue;
    // An earlier job, with another folder, may have left marks that this folder never saw.
    if (pruned.contains(version) && !was_found(version)) unwanted.insert(version);
    if (whole_at(folder) == nullptr) continue;  // It cannot stand in for another.
    Summary& listing = listings.emplace_back(manifests_.at(folder).listing);
    place_listing(history, mirrored, listing);
    // A metric that was attached after its job had ended is only in a folder, which may be lost.
    if (was_found(version) && !pruned.contains(version) && keep.best &&
        !flatten(listing.metrics).contains(keep.best->metric))
      listing.pinned = true;
  }
  for (const Version version : expired(listings, keep, wall_seconds())) unwanted.insert(version);
  const auto stays = [&](Version version) {
    return version == history.current || fs::exists(run.paths().version(version));
  };
  std::erase_if(unfinished, stays);
  std::erase_if(unwanted, stays);
  if (unfinished.empty() && unwanted.empty()) return;
  // Another job may have gone on with the run since our last push.
  const Catalog now(there);
  if (now.history().sequence != history.sequence || now.history().current_id != history.current_id)
    return;

  for (const Version version : unfinished)
    remove_unfinished(version, files[version], history.run_id);
  for (const Version version : unwanted) {
    const fs::path folder = there.version(version);
    remove(folder / manifest_name);  // From here on it is unfinished, and no version.
    for (const auto& [name, file] : manifests_.at(folder).manifest.files) remove(folder / name);
    for (const auto& address : files[version]) {
      if (is_folder_claim(address)) remove(address);
    }
    manifests_.erase(folder);
  }
}

}  // namespace shardkeep
