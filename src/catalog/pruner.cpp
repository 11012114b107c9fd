#include "catalog/pruner.hpp"

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/folder.hpp"
#include "catalog/leftovers.hpp"
#include "catalog/marks.hpp"
#include "catalog/retention.hpp"
#include "catalog/scores.hpp"

namespace shardkeep {

bool Pruner::try_to_remove(Version version, const std::function<void()>& removal) {
  try {
    removal();
    return true;
  } catch (...) {
    const Error error = current_error();
    if (!failure_) failure_ = error;
    if (told_of_removal_.insert(version).second)
      log_.warning("version {} could not be deleted, and still takes space: {}", version,
                   error.what());
    return false;
  }
}

Pruner::Known Pruner::known_of(const Manifest& manifest) {
  Known known{listing_of(manifest), {}};
  for (const auto& [name, file] : manifest.files)
    known.files.insert(linked_file_name(name, file.version_id));
  return known;
}

std::optional<Summary> Pruner::summary_of(Version version) {
  try {
    if (!known_.contains(version)) {
      Known known = known_of(catalog_.load_version(version).manifest);
      known_[version] = std::move(known);
    }
    return known_.at(version).listing;
  } catch (const Error& error) {
    log_.debug("retention passes over version {}: {}", version, error.what());
    return std::nullopt;
  }
}

std::vector<Summary> Pruner::listings() {
  const Marks marks = read_marks(catalog_.paths());
  const auto versions = catalog_.versions();
  std::erase_if(known_,
                [&](const auto& one) { return !std::ranges::binary_search(versions, one.first); });
  std::vector<Summary> result;
  for (const Version version : versions) {
    result.push_back(
        summary_of(version).value_or(Summary{{.version = version, .problem = "damaged"}}));
    Summary& one = result.back();
    place_listing(catalog_.history(), marks, one);
    if (!one.abandoned && one.step < scored_step_ && find_metric(one.metrics, metric_) == nullptr)
      one.metrics[metric_] = nullptr;
  }
  return result;
}

void Pruner::warn_of_waiting(const std::vector<Summary>& all, const Keep& keep) {
  const auto has_score = [&](const Summary& one) {
    return score_in(one.metrics, metric_).has_value();
  };
  if (scored_step_ && !told_of_missed_scores_ && std::ranges::none_of(all, has_score)) {
    told_of_missed_scores_ = true;
    log_.warning(
        "keep.best has nothing to keep: {:?} came for step {}, which is not saved; call "
        "save at the steps that get a score",
        metric_, *scored_step_);
  }
  const auto waiting = awaiting_score(all, keep);
  if (!keep.best || waiting.size() < waiting_to_tell_of_ + keep.last.value_or(0)) return;
  waiting_to_tell_of_ *= 2;
  log_.warning(
      "keep.best waits for the metric {:?}, and keeps all {} versions since {} until one "
      "of them has it",
      keep.best->metric, waiting.size(), waiting[0]);
}

void Pruner::warn_of_backlog(const std::vector<Summary>& all, const Keep& keep) {
  const auto pinned = static_cast<std::size_t>(std::ranges::count(all, true, &Summary::pinned));
  if (pinned < backlog_to_tell_of_ + keep.last.value_or(0)) return;
  backlog_to_tell_of_ *= 2;
  log_.warning(
      "readers have pinned {} versions since {}, which cannot be pruned: an evaluator may be "
      "slower than the saves",
      pinned, std::ranges::find(all, true, &Summary::pinned)->version);
}

void Pruner::note_stats(std::string_view lines) {
  if (const auto step = metric_.empty() ? std::nullopt : last_step_with(metric_, lines))
    scored_step_ = step;
}

void Pruner::note_commit(const Manifest& manifest) {
  known_[manifest.version] = known_of(manifest);
  whole_.reset();
}

void Pruner::forget(Version version) {
  known_.erase(version);
  whole_.reset();
}

std::optional<Pruner::Files> Pruner::files_to_verify(const std::vector<Summary>& all,
                                                     const std::vector<Version>& removed) const {
  if (removed.empty()) return std::nullopt;
  const auto lacks = [&](Version version, const std::string& file) {
    return known_.contains(version) && !known_.at(version).files.contains(file);
  };
  const auto current = known_.find(catalog_.history().current);
  Files needed = current == known_.end() ? Files() : current->second.files;
  bool is_alone = true;
  for (const Listing& one : all) {
    if (one.current || one.abandoned || !one.problem.empty() ||
        std::ranges::binary_search(removed, one.version)) {
      continue;
    }
    is_alone = false;
    std::erase_if(needed, [&](const auto& file) { return lacks(one.version, file); });
  }
  if (!is_alone) {
    std::erase_if(needed, [&](const auto& file) {
      return std::ranges::none_of(removed, [&](Version version) { return lacks(version, file); });
    });
    if (needed.empty()) return std::nullopt;
  }
  if (whole_ && std::ranges::includes(*whole_, needed)) return std::nullopt;
  return needed;
}

std::optional<Located> Pruner::unverified_survivor(const Keep& keep) {
  const auto all = listings();
  const auto needed = files_to_verify(all, expired(all, keep, wall_seconds()));
  if (!needed) return std::nullopt;
  Located current = catalog_.load_version(catalog_.history().current);
  std::set<std::string> names;
  for (const auto& [name, file] : current.manifest.files) {
    if (needed->contains(file.linked_name)) names.insert(name);
  }
  current.manifest = only_files(current.manifest, names);
  return current;
}

std::vector<Version> Pruner::prune(const Keep& keep) {
  failure_.reset();
  if (keeps_everything(keep)) return {};
  lock_.require_still_ours();
  std::vector<Version> versions;
  {
    const PruningNotice notice(catalog_.paths());
    const auto all = listings();
    warn_of_waiting(all, keep);
    warn_of_backlog(all, keep);
    const auto removed = expired(all, keep, wall_seconds());
    if (files_to_verify(all, removed)) return {};
    for (const Version version : removed) {
      const auto rename = [&] {
        rename_path(catalog_.paths().version(version),
                    catalog_.paths().version(version, Stage::trash));
      };
      if (try_to_remove(version, rename)) versions.push_back(version);
    }
  }
  if (versions.empty()) return {};
  // A version must not come back after a power loss with some of its files gone.
  sync_folder(catalog_.paths().versions());
  empty_trash();
  tidy_marks(catalog_.paths());
  return versions;
}

void Pruner::empty_trash() {
  for (const auto [version, stage] : catalog_.paths().version_folders()) {
    if (stage == Stage::trash)
      try_to_remove(version, [&] { delete_trash(catalog_.paths(), version, log_); });
  }
}

}  // namespace shardkeep
