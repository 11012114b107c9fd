#include <shardkeep/run.hpp>

#include "base/error.hpp"
#include "catalog/run_writer.hpp"
#include "engine/diff.hpp"
#include "engine/verify.hpp"
#include "job/checking.hpp"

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

Version Run::switch_to(const std::string& selector) {
  return at_site({}, [&] {
    // Looking first keeps a mistyped folder from being created.
    const Version version = require({folder_, selector}).manifest.version;
    RunWriter(folder_, lock_wait_seconds, Log(log_)).switch_to(version);
    return version;
  });
}

}  // namespace shardkeep
