#include "catalog/catalog.hpp"

#include <algorithm>
#include <ranges>

#include "base/client_cache.hpp"
#include "base/error.hpp"
#include "base/folder.hpp"
#include "base/hash.hpp"
#include "base/suggestion.hpp"
#include "base/text.hpp"
#include "catalog/marks.hpp"

namespace shardkeep {
namespace {

Located load(const fs::path& folder, const StoragePtr& storage) {
  return at_site({.path = folder / manifest_name}, [&] {
    Located located{folder, read_manifest_text(folder, storage), {}, storage};
    located.manifest = parse_manifest(located.text);
    return located;
  });
}

template <class Load>
Summary try_listing(Load load_one) {
  try {
    return listing_of(load_one().manifest);
  } catch (const Error& error) {
    return {{.problem = error.what()}};
  }
}

/// The trainers' adapters keep their run inside the trainer's output folder.
[[noreturn]] void fail_no_checkpoint(const RunPaths& run) {
  std::error_code unknown;
  const bool is_inside = fs::exists(RunPaths(run.root() / "shardkeep").history(), unknown);
  fail_at(run.root(), ErrorKind::absent, "there is no checkpoint here{}",
          is_inside ? "; the run is its folder shardkeep" : "");
}

}  // namespace

Catalog::Catalog(RunPaths paths) : paths_(std::move(paths)) {
  const fs::path& run = paths_.root();
  const Storage& storage = *paths_.storage();
  if (!storage.is_remote() && run.native().find("://") != std::string::npos) {
    fail(ErrorKind::misuse,
         "this needs a folder, and not an address; see save_to, load_from, push and pull");
  }
  if (run.empty()) fail(ErrorKind::misuse, "the run folder's name is empty");
  if (fs::exists(run) && !fs::is_directory(run)) {
    fail_at(run, ErrorKind::misuse, "it is a file, and a run is a folder");
  }
  // `latest` is written after the history, so it is read before it. In a bucket this is the first
  // request, and of a kind whose answer says what is wrong.
  const auto latest = read_latest(paths_);
  if (!storage.has_file(paths_.history()) && storage.has_file(run / manifest_name)) {
    single_version_ = true;
    return;
  }
  for (const auto& folder : {paths_.versions(), paths_.snapshots()}) {
    if (fs::is_symlink(folder)) {
      fail_at(folder, ErrorKind::misuse,
              "it is a symbolic link, which is never followed; link the whole run folder instead");
    }
  }
  try {
    const auto is_behind = [&] {
      const auto text = storage.read(paths_.history(), max_history_bytes);
      if (!text) fail(ErrorKind::damaged, "the file is missing");
      history_ = parse_history(*text);
      return latest > history_.highest && is_real_folder(paths_.version(latest.value_or(0)));
    };
    if (is_behind() && (!outwait_cache(run) || is_behind()))
      fail(ErrorKind::damaged, "it is older than the rest of the run");
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw current_error({.path = paths_.history()});
    history_problem_ = current_error({.path = paths_.history()});
    rebuild_history();
  }
}

void Catalog::require_run() const {
  if (single_version_)
    fail_at(paths_.root(), ErrorKind::misuse, "name the run, and not the folder of one version");
}

void Catalog::rebuild_history() {
  history_ = {};
  std::vector<Version> whole;
  for (const auto [version, stage] : paths_.version_folders()) {
    history_.highest = std::max(history_.highest, version);
    if (stage == Stage::whole) whole.push_back(version);
  }
  const auto latest = read_latest(paths_);
  if (latest && (whole.empty() || std::ranges::binary_search(whole, *latest))) {
    history_.current = *latest;
  } else if (!whole.empty()) {
    history_.current = whole.back();
  }

  // The nearest sound manifest at or below the current version knows the run and its past.
  for (const Version version : whole | std::views::reverse) {
    const auto manifest = sound_manifest(paths_.version(version), paths_.storage());
    if (!manifest) continue;
    history_.sequence = std::max(history_.sequence, manifest->sequence);
    history_.run_id = manifest->run_id;
    if (version > history_.current) continue;
    history_.abandoned = manifest->abandoned;
    if (version == history_.current) history_.current_id = manifest->id;
    break;
  }
  // Snapshots outlive their versions, whose numbers stay taken.
  for (const auto& name : paths_.snapshot_names()) {
    const auto manifest = sound_manifest(paths_.snapshot(name), paths_.storage());
    if (manifest && history_.run_id.empty()) history_.run_id = manifest->run_id;
    const Version version = manifest ? manifest->version : 1;
    history_.highest = std::max(history_.highest, version);
    if (whole.empty() && !latest) history_.current = std::max(history_.current, version);
  }
  history_.highest = std::max({history_.highest, history_.current});
  history_.abandoned.add(history_.current + 1, history_.highest);
  if (history_.run_id.empty()) history_.run_id = random_id();
  // No folder can match this id, so a current version without a sound manifest stays damaged.
  if (history_.current > 0 && history_.current_id.empty()) history_.current_id = random_id();
  if (history_.current == 0 && !paths_.storage()->has_file(paths_.history()))
    history_problem_.reset();
}

std::vector<Version> Catalog::versions() const {
  std::vector<Version> numbers;
  for (const auto [version, stage] : paths_.version_folders()) {
    if (stage == Stage::whole && version <= history_.highest) numbers.push_back(version);
  }
  return numbers;
}

std::vector<Summary> Catalog::list() const {
  if (single_version_) return {try_listing([&] { return locate({}); })};
  auto numbers = versions();
  if (has_saved() && !std::ranges::binary_search(numbers, history_.current)) {
    numbers.insert(std::ranges::upper_bound(numbers, history_.current), history_.current);
  }
  const Marks marks = read_marks(paths_);
  std::vector<Summary> listings;
  for (const Version version : numbers) {
    Summary listing = try_listing([&] { return load_version(version); });
    listing.version = version;
    if (version != history_.current && !listing.problem.empty() &&
        !paths_.storage()->has_folder(paths_.version(version)))
      continue;  // Pruned just now.
    place_listing(history_, marks, listing);
    listings.push_back(std::move(listing));
  }
  for (const auto& name : paths_.snapshot_names()) {
    listings.push_back(try_listing([&] { return load_snapshot(name); }));
    listings.back().snapshot = name;
  }
  return listings;
}

Located Catalog::load_version(Version version) const {
  const fs::path folder = paths_.version(version);
  if (version != history_.current &&
      (version > history_.highest || !paths_.storage()->has_folder(folder))) {
    fail_at(paths_.root(), ErrorKind::absent, "there is no version {}", version);
  }
  Located located = load(folder, paths_.storage());
  const Manifest& manifest = located.manifest;
  if (manifest.version != version || manifest.run_id != history_.run_id ||
      (version == history_.current && manifest.id != history_.current_id)) {
    fail_at(folder / manifest_name, ErrorKind::damaged, "it belongs to another {}",
            manifest.run_id == history_.run_id ? "version" : "run");
  }
  return located;
}

Located Catalog::load_snapshot(const std::string& name) const {
  if (!paths_.storage()->has_folder(paths_.snapshot(name))) {
    fail_at(paths_.root(), ErrorKind::absent, "there is no snapshot named {:?}{}", name,
            suggestion(name, paths_.snapshot_names()));
  }
  return load(paths_.snapshot(name), paths_.storage());
}

Located Catalog::locate_step(std::int64_t step) const {
  const auto listings = list();
  std::string problems;
  for (const bool snapshots : {false, true}) {
    for (const Listing& listing : listings | std::views::reverse) {
      if (listing.snapshot.empty() == snapshots || listing.abandoned) continue;
      if (listing.ranks == 0) {
        problems += "; " + listing.problem;
      } else if (listing.step == step) {
        return snapshots ? load_snapshot(listing.snapshot) : load_version(listing.version);
      }
    }
  }
  fail_at(paths_.root(), problems.empty() ? ErrorKind::absent : ErrorKind::damaged,
          "there is no version of step {}{}", step, problems);
}

Located Catalog::locate(const std::string& selector) const {
  if (single_version_) {
    if (!selector.empty()) {
      fail_at(paths_.root(), ErrorKind::misuse, "it is one version, and takes no @{}", selector);
    }
    return load(paths_.storage()->is_remote() ? paths_.root() : fs::canonical(paths_.root()),
                paths_.storage());
  }
  if (!has_saved() && versions().empty()) {
    fail_no_checkpoint(paths_);
  }
  if (selector.empty()) {
    if (!has_saved()) fail_at(paths_.root(), ErrorKind::absent, "no save was ever committed here");
    return load_version(history_.current);
  }
  if (const auto version = parse_integer(selector)) {
    if (*version < 1) fail_at(paths_.root(), ErrorKind::absent, "there is no version {}", *version);
    return load_version(*version);
  }
  if (selector.starts_with("step=")) {
    const auto step = parse_integer(std::string_view(selector).substr(5));
    if (!step) fail(ErrorKind::misuse, "{:?} should be like step=900", selector);
    return locate_step(*step);
  }
  return load_snapshot(selector);
}

std::optional<Located> locate(const RunPaths& run, const std::string& selector) {
  constexpr int attempts = 10;
  for (int attempt = 1;; ++attempt) {
    const Catalog catalog(run);
    if (selector.empty() && !catalog.has_saved()) {
      if (const auto& problem = catalog.history_problem()) throw Error(*problem);
      return std::nullopt;
    }
    try {
      return catalog.locate(selector);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::damaged) outwait_cache(run.root());
      const bool moved_on = !catalog.history_problem() && catalog.has_saved() &&
                            Catalog(run).history() != catalog.history();
      if (attempt == attempts || !moved_on) throw;
    }
  }
}

Located require(const RunPaths& run, const std::string& selector) {
  auto located = locate(run, selector);
  if (!located) fail_no_checkpoint(run);
  return std::move(*located);
}

std::optional<Version> read_latest(const RunPaths& paths) {
  std::string text;
  try {
    text = paths.storage()->read(paths.latest(), 4096).value_or("");
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
  }
  return parse_latest(std::move(text));
}

std::optional<Version> parse_latest(std::string text) {
  constexpr std::string_view padding = " \t\r\n\xEF\xBB\xBF";
  text.erase(text.find_last_not_of(padding) + 1);
  text.erase(0, text.find_first_not_of(padding));
  const auto version = parse_integer(text);
  return version >= 1 && version <= max_version ? version : std::nullopt;
}

std::string latest_text(Version current) { return fmt::format("{}\n", current); }

Address Address::parse(const std::string& text) {
  const auto at = text.rfind('@');
  std::error_code unknown;
  if (at == std::string::npos || text.find('/', at) != std::string::npos ||
      fs::is_directory(text, unknown)) {
    return {text, {}};
  }
  if (at + 1 == text.size()) {
    fail(ErrorKind::misuse, "{:?} should name a version, step=N or a snapshot after the @", text);
  }
  return {text.substr(0, at), text.substr(at + 1)};
}

}  // namespace shardkeep
