#include <shardkeep/run.hpp>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "catalog/requests.hpp"
#include "catalog/retention.hpp"
#include "catalog/run_writer.hpp"
#include "catalog/snapshots.hpp"
#include "engine/diff.hpp"
#include "engine/verify.hpp"
#include "job/lookup.hpp"
#include "plot/plot.hpp"

namespace shardkeep {
namespace {

/// Long enough for another short command to end, and no wait for a training job.
constexpr double lock_wait_seconds = 1;

FolderSource source_of(Located located) {
  return {std::move(located.folder), std::move(located.manifest)};
}

}  // namespace

Run::Run(std::filesystem::path folder, Logging log) : folder_(std::move(folder)), log_(log) {}

std::vector<Listing> Run::list() const {
  return at_site({}, [&] {
    const Catalog catalog(folder_);
    if (const auto& problem = catalog.history_problem()) {
      if (!catalog.has_saved()) throw Error(*problem);
      Log(log_).warning("{}; the next writer will rebuild it", problem->what());
    }
    return catalog.list();
  });
}

VersionInfo Run::info(const std::string& selector) const {
  return at_site({},
                 [&] { return static_cast<VersionInfo&&>(require({folder_, selector}).manifest); });
}

Verification Run::verify(const std::string& selector, const Progress& progress) const {
  return at_site({}, [&] {
    std::vector<Damage> damage;
    auto located = locate_to_verify({folder_, selector}, damage);
    if (!located) return verification_of({}, std::move(damage));
    FolderSource source = source_of(std::move(*located));
    std::ranges::move(find_damage(source, {}, progress), std::back_inserter(damage));
    return verification_of(source.info(), std::move(damage));
  });
}

std::vector<Difference> Run::diff(const std::string& selector, const Address& other,
                                  const Progress& progress) const {
  return at_site({}, [&] {
    FolderSource first = source_of(require({folder_, selector}));
    FolderSource second = source_of(require(other));
    return differences(first, second, progress);
  });
}

std::vector<Json> Run::stats(const std::string& selector) const {
  return at_site({}, [&] {
    const Located version = require({folder_, selector});
    warn_of_unreadable_stats(stats_home(version), Log(log_));
    return parse_stats(
        stats_up_to(stats_home(version), version.manifest.version, version.manifest.abandoned));
  });
}

std::vector<fs::path> Run::plot(const std::string& selector, const fs::path& folder) const {
  return at_site({}, [&] {
    return plot_stats(stats(selector), folder.empty() ? RunPaths(folder_).plots() : folder);
  });
}

std::vector<Version> Run::prunable(const Keep& keep) const {
  check_keep(keep);
  // While the current version is damaged, the older ones may be all that is left.
  (void)info();
  auto versions = list();
  std::erase_if(versions, [](const Listing& listing) { return !listing.snapshot.empty(); });
  return Catalog(folder_).is_single_version() ? std::vector<Version>()
                                              : expired(versions, keep, wall_seconds());
}

bool Run::request_save(std::chrono::duration<double> wait) const {
  return at_site({}, [&] { return send_request(RunPaths(folder_), Request::save, wait.count()); });
}

bool Run::request_stop(std::chrono::duration<double> wait) const {
  return at_site({}, [&] { return send_request(RunPaths(folder_), Request::stop, wait.count()); });
}

std::vector<Version> Run::prune(const Keep& keep) {
  (void)prunable(keep);
  return at_site({}, [&] { return RunWriter(folder_, lock_wait_seconds, Log(log_)).prune(keep); });
}

Version Run::snapshot(const std::string& name, const std::string& selector) {
  check_snapshot_name(name);
  (void)info(selector);
  return at_site({}, [&] {
    return RunWriter(folder_, lock_wait_seconds, Log(log_)).snapshot(selector, name);
  });
}

Version Run::switch_to(const std::string& selector) {
  return at_site({}, [&] {
    // Looking first keeps a mistyped folder from being created.
    (void)require({folder_, selector});
    return RunWriter(folder_, lock_wait_seconds, Log(log_)).switch_to(selector);
  });
}

}  // namespace shardkeep
