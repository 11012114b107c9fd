#include "store/s3/push.hpp"

#include "base/clock.hpp"
#include "catalog/lineage.hpp"
#include "catalog/marks.hpp"
#include "catalog/retention.hpp"
#include "catalog/snapshots.hpp"
#include "catalog/stats.hpp"

namespace shardkeep {
namespace {

class UploadPin {
 public:
  UploadPin(const RunPaths& paths, const std::string& owner, Version version)
      : paths_(paths), owner_(owner) {
    try {
      pin_version(paths, owner, version, 24 * 3600);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::io)
        throw;  // A folder that is full or read-only can be pushed.
    }
  }
  UploadPin(const UploadPin&) = delete;
  UploadPin& operator=(const UploadPin&) = delete;
  ~UploadPin() { remove_pin(paths_, owner_); }

 private:
  const RunPaths& paths_;
  const std::string& owner_;
};

}  // namespace

Pusher::Pusher(RemoteRun remote, BatchUploader upload, std::int64_t part_bytes,
               std::string pin_owner, Log log)
    : remote_(std::move(remote)),
      bucket_(*remote_.bucket),
      uploader_(bucket_, std::move(upload), part_bytes),
      pin_owner_(std::move(pin_owner)),
      log_(std::move(log)) {}

const Manifest* Pusher::manifest_at(const fs::path& folder) {
  const auto listed = etags_.find(folder / manifest_name);
  if (listed == etags_.end()) return nullptr;
  auto& [etag, manifest] = manifests_[folder];
  if (etag != listed->second) {
    manifest = sound_manifest(folder, remote_.paths.storage()).value_or(Manifest{});
    manifest.tensors = {};  // Thousands of these may be kept.
    manifest.checksum_offsets = {};
    manifest.values.clear();
    etag = listed->second;
  }
  return manifest.id.empty() ? nullptr : &manifest;
}

const Manifest* Pusher::whole_at(const fs::path& folder) {
  const Manifest* manifest = manifest_at(folder);
  const auto is_listed = [&](const auto& file) { return etags_.contains(folder / file.first); };
  return manifest != nullptr && std::ranges::all_of(manifest->files, is_listed) ? manifest
                                                                                : nullptr;
}

bool Pusher::push(const Catalog& local, bool all) {
  // The etags come before the history, so a change by another job after this makes our write fail.
  const RunPaths& there = remote_.paths;
  etags_.clear();
  for (auto& object : bucket_.list(there.root())) etags_[object.address] = std::move(object.etag);
  const Catalog remote(there);
  if (remote.is_single_version())
    fail_at(there.root(), ErrorKind::misuse, "it is one version, and not a run");
  if (is_ahead(remote, local)) {
    fail_at(there.root(), ErrorKind::mismatch,
            "it has come further than {}; resume from it with load_from, or pull it",
            local.paths().root().string());
  }
  History history = local.history();
  if (!found_current_) found_current_ = remote.history().current;
  const Manifest* current = whole_at(there.version(history.current));
  const bool is_here = fs::exists(local.paths().version(history.current));
  if ((current == nullptr || current->id != history.current_id) && !is_here) return false;
  const std::string stats =
      is_here ? stats_up_to(local.paths(), history.current, history.abandoned) : "";
  if (sweep_) abandon_uploads(local);
  sweep_ = false;
  if (const Manifest* last = manifest_at(there.version(remote.history().current))) {
    uploader_.note_present(there.version(last->version), *last);
  }

  push_version(local, history.current);
  for (const Version version : all ? local.versions() : std::vector<Version>()) {
    if (history.is_live(version)) push_version(local, version);
  }
  for (const auto& name : local.paths().snapshot_names()) push_snapshot(local, name);
  // Lines of stats count only while the history reaches their version. So they come before a
  // history that goes on, and go after one that goes back.
  const bool goes_back = history.current < remote.history().current;
  if (is_here && !goes_back) replace(there.stats(), stats);
  history.highest = std::max(history.highest, remote.has_saved() ? remote.history().highest : 0);
  history.abandoned.add(local.history().highest + 1, history.highest);
  if (remote.history_problem() || history != remote.history())
    replace(there.history(), history_text(history));
  if (is_here && goes_back) replace(there.stats(), stats);
  const Json config = manifest_at(there.version(history.current))->config;
  replace(there.config(), config_text(config));
  replace(there.latest(), fmt::format("{}\n", history.current));
  return true;
}

void Pusher::replace(const fs::path& address, const std::string& text) {
  const auto etag = etags_.find(address);
  put_text(bucket_, address, text, etag == etags_.end() ? "" : etag->second);
}

void Pusher::push_version(const Catalog& local, Version number) {
  const fs::path folder = remote_.paths.version(number);
  const Manifest* there = whole_at(folder);
  if (there != nullptr && number == local.history().current &&
      there->id == local.history().current_id)
    return;
  const UploadPin pin(local.paths(), pin_owner_, number);
  const Located version = local.load_version(number);
  if (there != nullptr && there->id == version.manifest.id) return;
  const Stopwatch took;
  uploader_.upload_data(version, folder);
  put_text(bucket_, folder / manifest_name, version.text);
  etags_[folder / manifest_name] = version.manifest.id;
  for (const auto& [name, file] : version.manifest.files) etags_.try_emplace(folder / name);
  manifests_[folder] = {version.manifest.id, version.manifest};
  log_.debug("uploaded version {} in {:.2f} s", number, took.seconds());
}

void Pusher::push_snapshot(const Catalog& local, const std::string& name) {
  try {
    const Located snapshot = local.load_snapshot(name);
    const Manifest& manifest = snapshot.manifest;
    if (manifest.version > local.history().highest) return;  // It is for the next push.
    // A job that was lost with its folder may have taken the name.
    for (const auto& choice : {name, fmt::format("{}_v{}", name, manifest.version)}) {
      const fs::path folder = remote_.paths.snapshot(choice);
      if (const Manifest* there = manifest_at(folder)) {
        if (there->id == manifest.id) return;
        continue;
      }
      if (const Manifest* twin = manifest_at(remote_.paths.version(manifest.version))) {
        uploader_.note_present(remote_.paths.version(manifest.version), *twin);
      }
      try {
        uploader_.upload_data(snapshot, folder);
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::busy || choice != name) throw;
        continue;
      }
      if (choice != name)
        log_.warning("the bucket has another snapshot named {:?}, so this one is {:?} there", name,
                     choice);
      replace(folder / stats_name,
              stats_up_to(stats_home(snapshot), manifest.version, manifest.abandoned));
      return put_text(bucket_, folder / manifest_name, snapshot.text);
    }
    fail_at(remote_.paths.snapshot(name), ErrorKind::busy, "it is a snapshot of another version");
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    log_.error("a damaged snapshot is not uploaded: {}", error.what());
  }
}

void Pusher::abandon_uploads(const Catalog& local) const {
  const RunPaths& there = remote_.paths;
  try {
    for (const auto& upload : bucket_.unfinished_uploads(there.root())) {
      const fs::path folder = fs::path(upload.address).parent_path();
      const auto number = version_folder_named(folder.filename());
      const bool ours = folder.parent_path() == there.versions()
                            ? number && number->version <= local.history().highest
                            : folder.parent_path() == there.snapshots() &&
                                  fs::exists(local.paths().snapshots() / folder.filename());
      if (ours && upload.address.ends_with(".h5")) bucket_.abort(upload);
    }
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::unreachable) throw;
    log_.debug("unfinished uploads stay: {}", error.what());  // The credentials may not allow it.
  }
}

void Pusher::prune(const Catalog& local, const Keep& keep) {
  const History& history = local.history();
  const RunPaths& there = remote_.paths;
  if (history.current != history.highest) return;  // A switch deletes nothing.
  const Marks marks = read_marks(local.paths());
  std::map<Version, std::vector<std::string>> files;
  for (const auto& [address, etag] : etags_) {
    const fs::path folder = fs::path(address).parent_path();
    const auto number = version_folder_named(folder.filename());
    if (number && folder == there.version(number->version) && number->version <= history.current)
      files[number->version].push_back(address);
  }
  std::vector<Listing> listings;
  for (const auto& [version, addresses] : files) {
    if (!etags_.contains(there.version(version) / manifest_name)) {
      if (marks.pinned.contains(version)) continue;  // Another push may be uploading it.
      for (const auto& address : addresses) {
        const auto object = bucket_.head(address);
        if (object && object->label.starts_with(history.run_id)) bucket_.remove(address);
      }
      continue;
    }
    const Manifest* manifest =
        keeps_everything(keep) ? nullptr : manifest_at(there.version(version));
    if (manifest == nullptr || manifest->run_id != history.run_id ||
        history.damaged.contains(version))
      continue;
    Listing& listing = listings.emplace_back(listing_of(*manifest));
    listing.current = version == history.current;
    listing.abandoned = history.abandoned.contains(version);
    apply_marks(marks, listing);
    // A metric that an evaluator attached is only in a folder, and that may be lost.
    listing.pinned =
        listing.pinned || (version <= found_current_ && lacks_best_metric({listing}, keep));
  }
  for (const Version version : expired(listings, keep, wall_seconds())) {
    const fs::path folder = there.version(version);
    bucket_.remove(folder / manifest_name);  // From here on it is unfinished, and no version.
    for (const auto& [name, file] : manifest_at(folder)->files) bucket_.remove(folder / name);
    manifests_.erase(folder);
  }
}

}  // namespace shardkeep
