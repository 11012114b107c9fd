#include "store/s3/push.hpp"

#include "base/clock.hpp"
#include "base/folder.hpp"
#include "catalog/lineage.hpp"
#include "catalog/marks.hpp"
#include "store/s3/claims.hpp"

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
  ~UploadPin() { remove_pins(paths_, owner_); }

 private:
  const RunPaths& paths_;
  const std::string& owner_;
};

StatsText stats_of(const Catalog& run) {
  if (const auto& stats = run.aligned_stats())
    return {stats->bytes,
            [lines = *stats](std::int64_t offset) { return lines.read_from(offset); }};
  return StatsText::of(stats_up_to(run.paths(), run.history().current, run.history().abandoned,
                                   run.history().stats));
}

StatsText stats_file_of(const RunPaths& run) {
  return StatsText::of(run.storage()->read(run.stats(), max_stats_bytes).value_or(""));
}

bool always() { return true; }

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
  if (!push_current(local)) return false;
  if (all) {
    push_rest(local, always);
  } else {
    push_marks(local);
    push_snapshots(local, false, always);
  }
  if (left_out_) throw Error(*left_out_);
  return true;
}

Catalog Pusher::look_at_bucket(const Catalog& local) {
  // The etags come before the history, so a change by another job after this makes our write fail.
  const RunPaths& there = index_.paths();
  const History left = std::exchange(last_push_.history, {});
  const Version current = local.history().current;
  const bool known = !left.run_id.empty() && (current == left.current || current > left.highest);
  if (known) {
    for (const auto& address : {there.history(), there.config(), there.latest(), there.stats()})
      index_.look_at(address);
  } else {
    last_push_ = {};
    index_.list_objects();
  }
  Catalog remote(there);
  if (known && (remote.history_problem() || remote.history() != left)) return look_at_bucket(local);
  if (remote.is_single_version())
    fail_at(there.root(), ErrorKind::misuse, "it is one version, and not a run");
  // A run's first version is there before any of these.
  for (const auto& address : {there.history(), there.config(), there.latest(), there.stats()}) {
    if (remote.has_saved() || index_.etag_of(address).empty()) continue;
    if (address == there.history() && !remote.history_problem()) break;
    fail_at(address, ErrorKind::misuse,
            "it belongs to no run, and would be overwritten; use another prefix");
  }
  if (is_ahead(remote, local)) {
    fail_at(there.root(), ErrorKind::mismatch,
            "it has come further than {}; resume from it with load_from, or pull it",
            local.paths().root().string());
  }
  index_.note_found(remote.history().current);
  return remote;
}

bool Pusher::can_rely_on_conditions() {
  if (!checks_conditions_) {
    checks_conditions_ = checks_conditions(bucket_, claims_of(index_.paths()) / probe_name_);
    if (!*checks_conditions_)
      log_.info("the server ignores the conditions of writes, so claims keep other jobs out");
  }
  return *checks_conditions_;
}

bool Pusher::push_current(const Catalog& local) {
  const RunPaths& there = index_.paths();
  const Catalog remote = look_at_bucket(local);
  History history = local.history();
  const Manifest* current = index_.whole_at(there.version(history.current));
  const bool is_there = current != nullptr && current->id == history.current_id;
  const bool is_here = fs::exists(local.paths().version(history.current));
  if (!is_there && !is_here) return false;
  const auto stats = is_here ? std::optional(stats_of(local)) : std::nullopt;
  if (sweep_) abandon_uploads(local);
  sweep_ = false;
  // A rival's objects may have been removed since.
  std::erase_if(refused_, [](const auto& one) { return one.second.kind() == ErrorKind::busy; });
  if (const Manifest* last = index_.manifest_at(there.version(remote.history().current))) {
    uploader_.note_present(there.version(last->version), *last);
  }

  if (!is_there) push_version(local, history.current);
  last_push_.versions.insert(history.current);
  push_snapshots(local, true, always);
  history.highest = std::max(history.highest, remote.has_saved() ? remote.history().highest : 0);
  history.abandoned.add(local.history().highest + 1, history.highest);
  commit(local, remote, history, stats);
  last_push_.history = std::move(history);
  return true;
}

void Pusher::commit(const Catalog& local, const Catalog& remote, const History& history,
                    std::optional<StatsText> stats) {
  const bool is_new = remote.history_problem() || history != remote.history();
  if ((!is_new && !stats) || can_rely_on_conditions()) return write_history(remote, history, stats);
  if (!stats) stats = stats_file_of(as_claimed(index_.run()).paths);
  const HistoryClaim claim(index_.run(), local, history, [&](const fs::path& address) {
    stats_.put(*stats, address, bucket_.head(address).value_or(Bucket::Object()).etag);
  });
  write_history(remote, history, stats);
  auto later = claim.settle(local);
  if (!later) return;
  for (; later; later = claim.settle(*later)) {
    index_.list_objects();
    write_history(Catalog(index_.paths()), later->history(), stats_file_of(later->paths()));
  }
  fail_at(index_.paths().history(), ErrorKind::busy, "another job has written it");
}

void Pusher::write_history(const Catalog& remote, const History& history,
                           const std::optional<StatsText>& stats) {
  const RunPaths& there = index_.paths();
  const auto replace = [&](const fs::path& address, const std::string& text) {
    put_text(bucket_, address, text, index_.etag_of(address));
  };
  const Manifest* current = index_.manifest_at(there.version(history.current));
  if (current == nullptr) fail_at(there.root(), ErrorKind::busy, "another job has pruned it");
  // Lines of stats count only while the history reaches their version. So they come before a
  // history that goes on, and go after one that goes back.
  const bool goes_back = history.current < remote.history().current;
  if (stats && !goes_back) stats_.put(*stats, there.stats(), index_.etag_of(there.stats()));
  if (remote.history_problem() || history != remote.history())
    replace(there.history(), history_text(history));
  if (stats && goes_back) stats_.put(*stats, there.stats(), index_.etag_of(there.stats()));
  replace(there.config(), config_text(current->config));
  replace(there.latest(), latest_text(history.current));
}

bool Pusher::push_rest(const Catalog& local, const std::function<bool()>& may_go_on) {
  left_out_.reset();
  push_marks(local);
  push_abandoned_stats(local);
  if (!push_snapshots(local, false, may_go_on)) return false;
  // The oldest go first. They are those that retention keeps for good, and not for a while.
  for (const Version version : local.versions()) {
    const fs::path folder = local.paths().version(version);
    if (local.history().damaged.contains(version)) continue;
    if (!is_known_to_have(local, version)) {
      if (is_left_out(folder)) continue;
      if (!may_go_on()) return false;
      try_to_push(folder, [&] { push_version(local, version); });
      if (refused_.contains(folder)) continue;
    }
    last_push_.versions.insert(version);
  }
  return true;
}

void Pusher::push_marks(const Catalog& local) {
  const RunPaths& there = index_.paths();
  const auto merged_text = [&] {
    BucketMarks marks = index_.marks();
    marks.take_from(local.paths(), local.versions(), [&](Version version) {
      return !index_.etag_of(there.version(version) / manifest_name).empty();
    });
    return marks.text();
  };
  if (merged_text() == index_.marks().text()) return;
  const fs::path address = BucketMarks::address_in(there);
  index_.look_at(address);  // A `push` beside the job may have written it.
  put_text(bucket_, address, merged_text(), index_.etag_of(address));
  index_.look_at(address);
}

void Pusher::push_abandoned_stats(const Catalog& local) {
  std::error_code absent;
  const auto time = fs::last_write_time(local.paths().abandoned_stats(), absent);
  if (absent || time == abandoned_stats_time_) return;
  const std::string own = read_file(local.paths().abandoned_stats(), max_stats_bytes).value_or("");
  const fs::path address = index_.paths().abandoned_stats();
  index_.look_at(address);
  const std::string there = index_.paths().storage()->read(address, max_stats_bytes).value_or("");
  if (const std::string all = merged_stats(own, there); all != there)
    put_text(bucket_, address, all, index_.etag_of(address));
  abandoned_stats_time_ = time;
}

bool Pusher::is_left_out(const fs::path& folder) {
  const auto found = refused_.find(folder);
  if (found != refused_.end() && !left_out_) left_out_ = found->second;
  return found != refused_.end();
}

void Pusher::try_to_push(const fs::path& folder, const std::function<void()>& upload) {
  try {
    upload();
  } catch (const Error& error) {
    if (!fs::exists(folder)) return;  // It was pruned just now.
    if (error.kind() != ErrorKind::damaged && error.kind() != ErrorKind::busy) throw;
    const Error refusal(error.kind(),
                        fmt::format("{} cannot be uploaded, and all else has been; move it away to "
                                    "do without it: {}",
                                    folder.string(), error.cause()),
                        error.site());
    log_.error("{} is not uploaded: {}", folder.string(), error.what());
    refused_.emplace(folder, refusal);
    if (!left_out_) left_out_ = refusal;
  }
}

bool Pusher::is_known_to_have(const Catalog& local, Version version) const {
  const auto is_listed = [&](std::string_view name) {
    return !index_.etag_of(index_.paths().version(version) / name).empty();
  };
  if (!is_listed(manifest_name)) return false;
  if (last_push_.versions.contains(version)) return true;
  // What an earlier job has uploaded is taken on trust, or each job would fetch every manifest.
  return index_.was_found(version) &&
         std::ranges::all_of(names_in(local.paths().version(version)), [&](const auto& name) {
           return !is_data_file_name(name) || is_listed(name);
         });
}

void Pusher::push_version(const Catalog& local, Version number) {
  const fs::path folder = index_.paths().version(number);
  const UploadPin pin(local.paths(), pin_owner_, number);
  const Located version = local.load_version(number);
  const Manifest* there = index_.whole_at(folder);
  if (there != nullptr && there->id == version.manifest.id) return;
  // A save that was never committed may have a number that another copy of the run has used.
  if (there != nullptr && local.history().abandoned.contains(number)) {
    log_.warning("the bucket has another abandoned version {}, and keeps that one", number);
    return;
  }
  const Stopwatch took;
  upload_folder(version, folder, {});
  log_.debug("uploaded version {} in {:.2f} s", number, took.seconds());
}

void Pusher::upload_folder(const Located& version, const fs::path& folder,
                           const std::optional<StatsText>& stats) {
  const auto write = [&] {
    uploader_.upload_data(version, folder);
    if (stats) stats_.put(*stats, folder / stats_name, index_.etag_of(folder / stats_name));
    put_text(bucket_, folder / manifest_name, version.text);
  };
  // Some servers check the condition of a whole object, and not that of an upload in parts.
  if (can_rely_on_conditions() && !uploader_.goes_in_parts(version.manifest)) {
    write();
  } else {
    with_folder_claimed(bucket_, folder, version, write);
  }
  // A job that has overtaken us may have pruned the files as unfinished.
  if (!uploader_.has_data(version.manifest, folder)) {
    bucket_.remove(folder / manifest_name);
    fail_at(folder, ErrorKind::busy, "another job has pruned it");
  }
  index_.note_version(folder, version.manifest);
  ++uploads_;
}

bool Pusher::push_snapshots(const Catalog& local, bool only_current,
                            const std::function<bool()>& may_go_on) {
  for (const auto& name : local.paths().snapshot_names()) {
    const fs::path folder = local.paths().snapshot(name);
    std::error_code unknown;
    const auto time = fs::last_write_time(folder / manifest_name, unknown);
    if (last_push_.snapshots[name] == time || is_left_out(folder)) continue;
    if (!may_go_on()) return false;
    try_to_push(folder, [&] {
      const Located snapshot = local.load_snapshot(name);
      const Version version = snapshot.manifest.version;
      // One of a later version is for the push that has that version's history.
      if (only_current ? version != local.history().current : version > local.history().highest)
        return;
      push_snapshot(snapshot, name);
      last_push_.snapshots[name] = time;
    });
  }
  return true;
}

void Pusher::push_snapshot(const Located& snapshot, const std::string& name) {
  const Manifest& manifest = snapshot.manifest;
  // A job that was lost with its folder may have taken the name.
  for (const auto& choice : {name, fmt::format("{}_v{}", name, manifest.version)}) {
    const fs::path folder = index_.paths().snapshot(choice);
    if (const Manifest* there = index_.manifest_at(folder); there != nullptr) {
      if (there->id != manifest.id) continue;
      if (index_.whole_at(folder) != nullptr) return;
    }
    if (const Manifest* twin = index_.manifest_at(index_.paths().version(manifest.version))) {
      uploader_.note_present(index_.paths().version(manifest.version), *twin);
    }
    try {
      upload_folder(snapshot, folder, stats_file_of(RunPaths(snapshot.folder)));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::busy || choice != name) throw;
      continue;
    }
    if (choice != name)
      log_.warning("the bucket has another snapshot named {:?}, so this one is {:?} there", name,
                   choice);
    return;
  }
  fail_at(index_.paths().snapshot(name), ErrorKind::busy, "it is a snapshot of another version");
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
          upload.address == there.stats() || folder == claims_of(there))
        bucket_.abort(upload);
    }
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::unreachable) throw;
    log_.debug("unfinished uploads stay: {}", error.what());  // The credentials may not allow it.
  }
}

}  // namespace shardkeep
