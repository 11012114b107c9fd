#include "store/s3/push.hpp"

#include "base/clock.hpp"
#include "catalog/lineage.hpp"
#include "catalog/marks.hpp"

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

StatsText stats_of(const Catalog& run) {
  if (const auto& stats = run.aligned_stats())
    return {stats->bytes,
            [lines = *stats](std::int64_t offset) { return lines.read_from(offset); }};
  return StatsText::of(stats_up_to(run.paths(), run.history().current, run.history().abandoned));
}

}  // namespace

Pusher::Pusher(RemoteRun remote, BatchUploader upload, std::int64_t part_bytes,
               std::string pin_owner, Log log)
    : index_(std::move(remote)),
      bucket_(index_.bucket()),
      uploader_(bucket_, std::move(upload), part_bytes),
      stats_(bucket_, index_.paths().stats(), log),
      pin_owner_(std::move(pin_owner)),
      log_(std::move(log)) {}

bool Pusher::push(const Catalog& local, bool all) {
  // The etags come before the history, so a change by another job after this makes our write fail.
  const RunPaths& there = index_.paths();
  LastPush left = std::exchange(last_push_, {}).value_or(LastPush());
  const bool known = !left.history.run_id.empty() &&
                     local.history().current >= left.history.current &&
                     (local.history().current == left.history.current ||
                      local.history().current > left.history.highest);
  if (known) {
    for (const auto& address : {there.history(), there.config(), there.latest(), there.stats()})
      index_.look_at(address);
  } else {
    index_.list_objects();
  }
  const Catalog remote(there);
  if (known && (remote.history_problem() || remote.history() != left.history))
    return push(local, all);
  if (!known) left = {};
  if (remote.is_single_version())
    fail_at(there.root(), ErrorKind::misuse, "it is one version, and not a run");
  if (is_ahead(remote, local)) {
    fail_at(there.root(), ErrorKind::mismatch,
            "it has come further than {}; resume from it with load_from, or pull it",
            local.paths().root().string());
  }
  History history = local.history();
  index_.note_found(remote.history().current);
  const Manifest* current = index_.whole_at(there.version(history.current));
  const bool is_here = fs::exists(local.paths().version(history.current));
  if ((current == nullptr || current->id != history.current_id) && !is_here) return false;
  const StatsText stats = is_here ? stats_of(local) : StatsText();
  if (sweep_) abandon_uploads(local);
  sweep_ = false;
  if (const Manifest* last = index_.manifest_at(there.version(remote.history().current))) {
    uploader_.note_present(there.version(last->version), *last);
  }

  push_version(local, history.current);
  for (const Version version : all ? local.versions() : std::vector<Version>()) {
    if (history.is_live(version)) push_version(local, version);
  }
  // Lines of stats count only while the history reaches their version. So they come before a
  // history that goes on, and go after one that goes back.
  const bool goes_back = history.current < remote.history().current;
  if (is_here && !goes_back) push_stats(stats, there.stats());
  for (const auto& name : local.paths().snapshot_names()) {
    std::error_code unknown;
    const auto time = fs::last_write_time(local.paths().snapshot(name) / manifest_name, unknown);
    if (left.snapshots[name] != time && push_snapshot(local, name)) left.snapshots[name] = time;
  }
  history.highest = std::max(history.highest, remote.has_saved() ? remote.history().highest : 0);
  history.abandoned.add(local.history().highest + 1, history.highest);
  if (remote.history_problem() || history != remote.history())
    replace(there.history(), history_text(history));
  if (is_here && goes_back) push_stats(stats, there.stats());
  const Json config = index_.manifest_at(there.version(history.current))->config;
  replace(there.config(), config_text(config));
  replace(there.latest(), latest_text(history.current));
  left.history = std::move(history);
  last_push_ = std::move(left);
  return true;
}

void Pusher::push_stats(const StatsText& text, const fs::path& address) {
  stats_.put(text, address, index_.etag_of(address));
}

void Pusher::replace(const fs::path& address, const std::string& text) {
  put_text(bucket_, address, text, index_.etag_of(address));
}

void Pusher::push_version(const Catalog& local, Version number) {
  const fs::path folder = index_.paths().version(number);
  const Manifest* there = index_.whole_at(folder);
  if (there != nullptr && number == local.history().current &&
      there->id == local.history().current_id)
    return;
  const UploadPin pin(local.paths(), pin_owner_, number);
  const Located version = local.load_version(number);
  if (there != nullptr && there->id == version.manifest.id) return;
  const Stopwatch took;
  uploader_.upload_data(version, folder);
  put_text(bucket_, folder / manifest_name, version.text);
  index_.note_version(folder, version.manifest);
  log_.debug("uploaded version {} in {:.2f} s", number, took.seconds());
}

bool Pusher::push_snapshot(const Catalog& local, const std::string& name) {
  try {
    const Located snapshot = local.load_snapshot(name);
    const Manifest& manifest = snapshot.manifest;
    if (manifest.version > local.history().highest) return false;
    // A job that was lost with its folder may have taken the name.
    for (const auto& choice : {name, fmt::format("{}_v{}", name, manifest.version)}) {
      const fs::path folder = index_.paths().snapshot(choice);
      if (const Manifest* there = index_.manifest_at(folder)) {
        if (there->id == manifest.id) return true;
        continue;
      }
      if (const Manifest* twin = index_.manifest_at(index_.paths().version(manifest.version))) {
        uploader_.note_present(index_.paths().version(manifest.version), *twin);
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
      push_stats(
          StatsText::of(read_file(snapshot.folder / stats_name, max_stats_bytes).value_or("")),
          folder / stats_name);
      put_text(bucket_, folder / manifest_name, snapshot.text);
      index_.note_version(folder, manifest);
      return true;
    }
    fail_at(index_.paths().snapshot(name), ErrorKind::busy, "it is a snapshot of another version");
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    log_.error("a damaged snapshot is not uploaded: {}", error.what());
    return false;
  }
}

void Pusher::abandon_uploads(const Catalog& local) const {
  const RunPaths& there = index_.paths();
  try {
    for (const auto& upload : bucket_.unfinished_uploads(there.root())) {
      const fs::path folder = fs::path(upload.address).parent_path();
      const auto number = version_folder_named(folder.filename());
      const bool ours = folder.parent_path() == there.versions()
                            ? number && number->version <= local.history().highest
                            : folder.parent_path() == there.snapshots() &&
                                  fs::exists(local.paths().snapshots() / folder.filename());
      if ((ours && (upload.address.ends_with(".h5") || upload.address.ends_with(stats_name))) ||
          upload.address == there.stats())
        bucket_.abort(upload);
    }
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::unreachable) throw;
    log_.debug("unfinished uploads stay: {}", error.what());  // The credentials may not allow it.
  }
}

}  // namespace shardkeep
