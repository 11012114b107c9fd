// What is added to a version after its commit, by readers without the lock: pins and metrics. Each
// is a file of its own, so that no two ever write the same one.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include <shardkeep/run.hpp>

#include "catalog/history.hpp"
#include "catalog/lock/lock.hpp"
#include "catalog/paths.hpp"

namespace shardkeep {

struct Marks {
  std::set<Version> pinned;
  std::optional<Version> pinned_from;  ///< This version is pinned, and so are all later ones.
  std::map<Version, Json> metrics;
};

/// Expired pins, and files that make no sense, are passed over.
[[nodiscard]] Marks read_marks(const RunPaths& paths);

/// Adds what a manifest does not say: the place in the history, pins and attached metrics.
void place_listing(const History& history, const Marks& marks, Listing& listing);

/// Keeps a version from pruning for a while, in place of `owner`'s earlier pin. If the version is
/// gone already, that is `absent`.
void pin_version(const RunPaths& paths, const std::string& owner, Version version, double seconds);
/// The same for all versions from `first` on, whether they exist or not. An owner can have one pin
/// of each kind.
void pin_onward(const RunPaths& paths, const std::string& owner, Version first, double seconds);
/// It makes no folder, and waits for nothing.
void renew_onward_pin(const RunPaths& paths, const std::string& owner, Version first,
                      double seconds);
void remove_pins(const RunPaths& paths, const std::string& owner);
/// Whether a folder of marks has nothing but such pins, as before the run's first writer.
[[nodiscard]] bool has_only_onward_pins(const RunPaths& paths);
void add_metrics(const RunPaths& paths, Version version, const Json& metrics);
/// The same for the writer, which cannot be pruning meanwhile.
void add_metrics(const WriterLock& lock, Version version, const Json& metrics);

/// Removes expired pins, and the metrics of versions that are gone.
void tidy_marks(const RunPaths& paths);

/// Held by the writer from before it reads the marks until it has renamed what it prunes. A reader
/// writes its mark and then looks for this, so one of the two always sees the other.
class PruningNotice {
 public:
  explicit PruningNotice(const RunPaths& paths);
  PruningNotice(const PruningNotice&) = delete;
  PruningNotice& operator=(const PruningNotice&) = delete;
  ~PruningNotice();

 private:
  fs::path path_;
};

}  // namespace shardkeep
