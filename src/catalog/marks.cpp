#include "catalog/marks.hpp"

#include <cmath>
#include <thread>

#include "base/client_cache.hpp"
#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/folder.hpp"
#include "base/hash.hpp"
#include "base/interrupt.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "catalog/divergence.hpp"

namespace shardkeep {
namespace {

/// Calls `visit(path, version, mark)` in the order of the files' names.
template <class Visit>
void for_each_mark(const RunPaths& paths, Visit visit) {
  if (!exists_now(paths.marks()) || !is_real_folder(paths.marks())) return;
  for (const auto& name : names_in(paths.marks())) {
    if (!name.ends_with(".json")) continue;
    Json mark;
    Version version = 0;
    try {
      mark = from_text(read_file(paths.marks() / name, 16 << 20).value_or(""));
      if (mark.contains("version")) version = integer_in(mark["version"], 1, max_version);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged) throw;
    }
    if (version > 0) visit(paths.marks() / name, version, mark);
  }
}

bool is_pin(const Json& mark) { return mark.contains("until") && mark["until"].is_number(); }
bool has_metrics(const Json& mark) {
  return mark.contains("metrics") && mark["metrics"].is_object();
}

fs::path pin_path(const RunPaths& paths, const std::string& owner) {
  return paths.marks() / fmt::format("pin.{}.json", owner);
}

fs::path onward_pin_path(const RunPaths& paths, const std::string& owner) {
  return pin_path(paths, owner + ".onward");
}

/// The names sort by time, so a later value of a metric replaces an earlier one.
fs::path metrics_path(const RunPaths& paths) {
  return paths.marks() / fmt::format("metrics.{:018.6f}.{}.json", wall_seconds(), random_id());
}

void make_marks_folder(const RunPaths& paths) {
  if (fs::is_symlink(paths.marks())) {
    fail_at(paths.marks(), ErrorKind::misuse, "it is a symbolic link, which is never followed");
  }
  make_folders(paths.marks());
}

/// Once it returns, each pruning either has ended or will see the marks that are written.
void outwait_pruning(const RunPaths& paths) {
  sync_folder(paths.marks());

  // A notice that stays this long is that of a writer which was killed.
  constexpr double limit_seconds = 10;
  for (const Stopwatch waited; exists_now(paths.pruning()) && waited.seconds() < limit_seconds;) {
    fail_if_interrupted();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  outwait_cache(paths.root());
}

void write_mark(const RunPaths& paths, const fs::path& path, Version version, Json mark) {
  mark["version"] = version;
  make_marks_folder(paths);
  replace_file(path, to_text(mark) + "\n");
  outwait_pruning(paths);
  if (!exists_now(paths.version(version))) {
    fs::remove(path);
    fail_at(paths.root(), ErrorKind::absent, "version {} has been pruned", version);
  }
}

}  // namespace

Marks read_marks(const RunPaths& paths) {
  Marks marks;
  for_each_mark(paths, [&](const fs::path&, Version version, const Json& mark) {
    if (is_pin(mark) && mark["until"] > wall_seconds()) {
      marks.pinned.insert(version);
      if (mark.contains("onward") && mark["onward"] == true)
        marks.pinned_from = std::min(version, marks.pinned_from.value_or(version));
    }
    if (has_metrics(mark)) marks.metrics[version].update(mark["metrics"], true);
  });
  return marks;
}

void place_listing(const History& history, const Marks& marks, Listing& listing) {
  listing.current = listing.version == history.current;
  listing.abandoned = history.abandoned.contains(listing.version);
  if (listing.problem.empty() && history.damaged.contains(listing.version))
    listing.problem = "a restore found it damaged";
  listing.pinned = marks.pinned.contains(listing.version) ||
                   (marks.pinned_from && listing.version >= *marks.pinned_from);
  if (const auto more = marks.metrics.find(listing.version); more != marks.metrics.end()) {
    listing.metrics.update(more->second, true);
    for (std::string& name : diverged_metrics(more->second)) {
      if (std::ranges::count(listing.diverged, name) == 0)
        listing.diverged.push_back(std::move(name));
    }
  }
}

void pin_version(const RunPaths& paths, const std::string& owner, Version version, double seconds) {
  if (!std::isfinite(seconds) || seconds <= 0) {
    fail(ErrorKind::misuse, "a pin needs a finite, positive time, after which it expires");
  }
  write_mark(paths, pin_path(paths, owner), version, {{"until", wall_seconds() + seconds}});
}

void pin_onward(const RunPaths& paths, const std::string& owner, Version first, double seconds) {
  make_marks_folder(paths);
  renew_onward_pin(paths, owner, first, seconds);
  outwait_pruning(paths);
}

void renew_onward_pin(const RunPaths& paths, const std::string& owner, Version first,
                      double seconds) {
  const Json mark{{"version", first}, {"until", wall_seconds() + seconds}, {"onward", true}};
  replace_file(onward_pin_path(paths, owner), to_text(mark) + "\n");
}

void remove_pins(const RunPaths& paths, const std::string& owner) {
  std::error_code expires_anyway;
  fs::remove(pin_path(paths, owner), expires_anyway);
  fs::remove(onward_pin_path(paths, owner), expires_anyway);
}

bool has_only_onward_pins(const RunPaths& paths) {
  const std::string pattern = onward_pin_path(paths, "*").filename().string() + "*";
  return is_real_folder(paths.marks()) &&
         std::ranges::all_of(names_in(paths.marks()),
                             [&](const std::string& name) { return matches(pattern, name); });
}

void add_metrics(const RunPaths& paths, Version version, const Json& metrics) {
  if (!metrics.is_object()) fail(ErrorKind::misuse, "metrics must be a JSON object");
  write_mark(paths, metrics_path(paths), version, {{"metrics", metrics}});
}

void add_metrics(const WriterLock& lock, Version version, const Json& metrics) {
  make_marks_folder(lock.paths());
  lock.replace(metrics_path(lock.paths()),
               to_text({{"version", version}, {"metrics", metrics}}) + "\n");
  sync_folder(lock.paths().marks());
}

void tidy_marks(const RunPaths& paths) {
  // A reader may be renewing a pin that has only just expired.
  constexpr double grace_seconds = 24 * 3600;
  for_each_mark(paths, [&](const fs::path& path, Version version, const Json& mark) {
    const bool stale = is_pin(mark) ? mark["until"] < wall_seconds() - grace_seconds
                                    : has_metrics(mark) && !fs::exists(paths.version(version));
    if (stale) fs::remove(path);
  });
}

PruningNotice::PruningNotice(const RunPaths& paths) : path_(paths.pruning()) {
  (void)File::open_to_write(path_);
}

PruningNotice::~PruningNotice() {
  std::error_code ignored;
  fs::remove(path_, ignored);
}

}  // namespace shardkeep
