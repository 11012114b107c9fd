#include "catalog/run_writer.hpp"

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/folder.hpp"
#include "base/hash.hpp"
#include "catalog/derived_files.hpp"
#include "catalog/leftovers.hpp"
#include "catalog/lineage.hpp"
#include "catalog/marks.hpp"
#include "catalog/new_run.hpp"
#include "catalog/provenance.hpp"
#include "catalog/requests.hpp"
#include "catalog/scores.hpp"
#include "catalog/snapshots.hpp"

namespace shardkeep {
namespace {

RunPaths prepare_folder(const fs::path& run) {
  check_run_folder(run);
  make_folders(run);
  return RunPaths(run);
}

}  // namespace

RunWriter::RunWriter(const fs::path& run, const LockRequest& request, const Log& log)
    : RunWriter(run, request, log, StandstillNotice(log, run)) {}

RunWriter::RunWriter(const fs::path& run, const LockRequest& request, Log log,
                     const StandstillNotice&)
    : log_(std::move(log)),
      lock_(prepare_folder(run), request, log_),
      catalog_(run),
      pruner_(catalog_, lock_, log_),
      stats_file_(lock_, log_),
      model_files_(lock_, paths(), log_) {
  recover();
  stats_file_.expect(history().stats);
  if (history().current == 0) return;
  std::optional<Manifest> current;
  try {
    Located version = catalog_.load_version(history().current);
    model_files_.take_version(version);
    current = std::move(version.manifest);
    pruner_.note_commit(*current);
    start_from(current->provenance);
    if (!current->snapshot.empty()) snapshots_due_.insert(current->version);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;  // Damage is for `restore` to report.
  }
  follow_history(current ? &*current : nullptr, true);
  try {
    // A writer that sealed no stats has attached no scores either.
    if (const auto& lines = catalog_.aligned_stats_;
        lines && current && !current->stats && !history().stats)
      attach_scores(lines->read_from(0), history().current);
  } catch (const Error& error) {
    log_.warning("the scores that were logged earlier do not count for now: {}", error.what());
  }
  try {
    make_due_snapshots();
  } catch (...) {
    log_.warning("a snapshot is still due: {}", current_error().what());
  }
}

void RunWriter::recover() {
  const auto folders = paths().version_folders();
  // Space comes first, since a full disk may be what ended the last writer.
  for (const auto [version, stage] : folders) {
    if (stage == Stage::partial) empty_partial(paths().version(version, stage));
  }
  pruner_.empty_trash();
  if (is_real_folder(paths().snapshots())) fs::remove_all(paths().partial_snapshot());
  fs::remove(paths().pruning());
  drop_requests(paths());
  lock_.announce();
  if (lock_.has_displaced()) stats_file_.detach();

  History next = history();
  for (const auto [version, stage] : folders) {
    if (version <= next.highest) continue;
    if (stage == Stage::whole) log_.warning("version {} was never committed", version);
    next.abandoned.add(next.highest + 1, version);
    next.highest = version;
  }
  const auto& problem = catalog_.history_problem();
  if (problem && next.current == 0) throw Error(*problem);
  if (problem) {
    log_.warning("{}; rebuilt it, with version {} as the current one", problem->what(),
                 next.current);
  }
  if (problem || next != history() || !fs::exists(paths().history())) store(next);
  catalog_.history_problem_.reset();
  issued_ = next.highest;

  make_folders(paths().versions());
  for (const auto [version, stage] : folders) {
    if (stage == Stage::partial) fs::remove(paths().version(version, stage));
  }
}

void RunWriter::store(const History& history) {
  lock_.replace(paths().history(), history_text(history));
  catalog_.history_ = history;  // Readers see it now, even if it turns out not to be durable.
  caught_up_ = false;
  sync_folder(paths().root());
}

History RunWriter::next_history() const {
  History next = history();
  ++next.sequence;
  if (next.writers.empty() || next.writers.rbegin()->second != lock_.token())
    next.writers[next.sequence] = lock_.token();
  return next;
}

void RunWriter::align_stats_file(const std::optional<StatsSeal>& of_manifest) {
  catalog_.aligned_stats_.reset();
  catalog_.aligned_stats_ = stats_file_.align(history(), of_manifest);
}

void RunWriter::attach_scores(std::string_view lines, Version newest) {
  std::optional<std::vector<Version>> older;
  const auto next_older = [&, is_first = true]() mutable -> std::optional<Summary> {
    if (std::exchange(is_first, false)) return pruner_.summary_of(newest);
    if (!older) older = catalog_.versions();
    while (!older->empty()) {
      const Version version = older->back();
      older->pop_back();
      if (version >= newest || !history().is_live(version)) continue;
      if (auto summary = pruner_.summary_of(version)) return summary;
    }
    return std::nullopt;
  };
  for (const auto& [version, scores] : logged_scores(lines, next_older))
    add_metrics(lock_, version, scores);
}

void RunWriter::store_with_stats(const History& next, std::string_view lines) {
  const auto note_stored = [&] {
    stats_.clear();
    stats_file_.expect(next.stats);
    pruner_.note_stats(lines);
  };
  try {
    attach_scores(lines, next.current);
    store(next);
  } catch (const Error&) {
    // The current version's lines count without a new history.
    if (history().current == next.current) note_stored();
    throw;
  }
  note_stored();
}

void RunWriter::follow_history(const Manifest* current, bool expects_agreement) {
  try {
    align_stats_file(current != nullptr ? current->stats : std::nullopt);
    rewrite_derived_files(lock_, catalog_,
                          current != nullptr ? std::optional(current->config) : std::nullopt,
                          expects_agreement, log_);
  } catch (const Error& error) {
    log_.warning("{}; the next writer will repair it", error.what());
  }
}

void RunWriter::stamp(Manifest& manifest) const {
  std::string& folder = manifest.provenance.model_folder;
  if (folder.empty() && manifest.provenance.imported_from.empty()) folder = model_folder_;
  if (!folder.empty()) manifest.attributes[started_from_key] = folder;
}

void RunWriter::claim(Manifest& manifest) {
  lock_.require_still_ours();
  do {
    if (issued_ == max_version) fail(ErrorKind::misuse, "the run has used up its version numbers");
  } while (!try_claim_folder(paths().version(++issued_, Stage::partial)));
  manifest.version = issued_;
  if (manifest.id.empty()) manifest.id = random_id();
  manifest.run_id = history().run_id;
  manifest.parent = history().current;
  manifest.sequence = history().sequence + 1;
  manifest.abandoned = history().abandoned;
  manifest.abandoned.add(history().highest + 1, manifest.version - 1);
  manifest.time_seconds = wall_seconds();
  stamp(manifest);
}

void RunWriter::discard(Version version) noexcept {
  std::error_code ignored;
  fs::remove_all(paths().version(version, Stage::partial), ignored);
}

void RunWriter::commit(Manifest& manifest) {
  const fs::path partial = paths().version(manifest.version, Stage::partial);
  lock_.require_still_ours();
  align_stats_file();
  const std::string lines = stats_.stamped(manifest.version);
  manifest.stats = stats_file_.seal().extended_by(lines);
  write_file(partial / manifest_name, manifest_text(manifest));
  sync_folder(partial);
  // A whole folder has its stats, even if it is never committed.
  catalog_.aligned_stats_.reset();
  try {
    stats_file_.append(lines);
    rename_path(partial, paths().version(manifest.version));
  } catch (const Error&) {
    stats_file_.take_back();  // The next writer may use the number again.
    throw;
  }
  sync_folder(paths().versions());

  History next = next_history();
  next.current = next.highest = manifest.version;
  next.current_id = manifest.id;
  next.abandoned = manifest.abandoned;
  next.stats = manifest.stats;
  if (!manifest.snapshot.empty()) snapshots_due_.insert(manifest.version);
  pruner_.note_commit(manifest);
  store_with_stats(next, lines);
  follow_history(&manifest, false);
}

void RunWriter::flush_stats() {
  align_stats_file();
  const std::string lines = stats_.stamped(history().current);
  catalog_.aligned_stats_.reset();
  stats_file_.append(lines);
  History next = history();
  next.stats = stats_file_.seal().extended_by(lines);
  store_with_stats(next, lines);
  align_stats_file();
}

void RunWriter::reinstate(const Located& snapshot, bool damaged) {
  const Version version = snapshot.manifest.version;
  if (snapshot.manifest.run_id != history().run_id || version > history().highest) {
    fail_at(snapshot.folder, ErrorKind::misuse,
            "it is a snapshot of another run; use it as init_from");
  }
  const fs::path folder = paths().version(version);
  const auto there = sound_manifest(folder);
  if (there && there->id == snapshot.manifest.id && !damaged) return;
  install(snapshot, [&](const fs::path& partial) { link_data_files(snapshot, partial); });
}

void RunWriter::install(const Located& version, const Fill& fill, const std::string& snapshot) {
  const Manifest& manifest = version.manifest;
  lock_.require_still_ours();
  if (!snapshot.empty()) return build_snapshot(catalog_, version, snapshot, fill);
  const fs::path partial = paths().version(manifest.version, Stage::partial);
  fs::remove_all(partial);
  claim_folder(partial);
  try {
    fill(partial);
  } catch (...) {
    discard(manifest.version);
    throw;
  }
  write_file(partial / manifest_name, version.text);
  sync_folder(partial);
  set_aside(manifest.version);
  rename_path(partial, paths().version(manifest.version));
  sync_folder(paths().versions());
}

void RunWriter::set_aside(Version version) {
  const fs::path folder = paths().version(version);
  pruner_.forget(version);
  if (fs::exists(folder))
    rename_path(folder, fmt::format("{}.damaged-{}", folder.string(), random_id().substr(0, 8)));
}

void RunWriter::catch_up(const Catalog& other) {
  const bool ahead = is_ahead(other, catalog_);
  issued_ = std::max(issued_, other.history().highest);
  for (const auto [version, stage] : other.paths().version_folders())
    issued_ = std::max(issued_, version);
  History next = ahead ? other.history() : history();
  if (ahead)
    stats_file_.take_next(
        divide_stats(other.paths(), next.current, next.abandoned, next.stats, &log_));
  // A save that was never committed here may have a number that the other copy has used since.
  for (const Version version : catalog_.versions()) {
    if (!history().abandoned.contains(version) || !next.is_live(version)) continue;
    const auto own = sound_manifest(paths().version(version));
    const auto theirs = sound_manifest(other.paths().version(version), other.paths().storage());
    if (!own || !theirs || own->id != theirs->id) set_aside(version);
  }
  next.abandoned.add(next.highest + 1, issued_);
  next.highest = issued_;
  if (next == history()) return;
  catalog_.history_ = std::move(next);
  catalog_.aligned_stats_.reset();
  caught_up_ = true;
}

void RunWriter::store_caught_up() {
  if (!caught_up_) return;
  const Manifest current = catalog_.locate({}).manifest;
  align_stats_file();
  store(History(history()));
  follow_history(&current, false);
}

Version RunWriter::switch_to(const std::string& selector, const std::vector<PassedOver>& damaged) {
  const Located target = catalog_.locate(selector);
  const Manifest& manifest = target.manifest;
  const Version version = manifest.version;
  History next = next_history();
  for (const PassedOver& one : damaged) next.damaged.add(one.version, one.version);
  if (target.folder != paths().version(version)) reinstate(target, next.damaged.contains(version));
  next.current = version;
  next.current_id = manifest.id;
  next.highest = std::max(next.highest, issued_);
  // The target's own past comes back to life, which is how a switch is undone.
  next.abandoned = manifest.abandoned;
  next.abandoned.add(version + 1, next.highest);
  next.damaged.remove(version);
  next.stats.reset();
  model_files_.take_version(target);
  if (caught_up_) align_stats_file();
  stats_.clear();
  catalog_.aligned_stats_.reset();
  stats_file_.expect({});
  pruner_.note_switch();
  store(next);
  start_from(manifest.provenance);
  follow_history(&manifest, false);
  return version;
}

Version RunWriter::snapshot(const std::string& selector, const std::string& name) {
  lock_.require_still_ours();
  const Located version = catalog_.locate(selector);
  make_snapshot(catalog_, version, name);
  return version.manifest.version;
}

bool RunWriter::make_due_snapshots() {
  const bool any = !snapshots_due_.empty();
  for (; !snapshots_due_.empty(); snapshots_due_.erase(snapshots_due_.begin())) {
    if (!history().is_live(*snapshots_due_.begin())) continue;
    lock_.require_still_ours();
    const Located version = catalog_.load_version(*snapshots_due_.begin());
    const std::string name = make_due_snapshot(catalog_, version);
    if (name == version.manifest.snapshot) {
      log_.info("version {} is the snapshot {}", version.manifest.version, printable(name));
    } else if (!name.empty()) {
      log_.warning("the name {} is taken, so version {} is the snapshot {}",
                   printable(version.manifest.snapshot), version.manifest.version, printable(name));
    }
  }
  return any;
}

}  // namespace shardkeep
