#pragma once

#include <optional>
#include <string>
#include <vector>

#include <shardkeep/error.hpp>
#include <shardkeep/run.hpp>

#include "catalog/history.hpp"
#include "catalog/manifest.hpp"
#include "catalog/stats.hpp"
#include "catalog/summary.hpp"

namespace shardkeep {

/// A version or snapshot whose manifest has been read and belongs there.
struct Located {
  fs::path folder;
  std::string text;  ///< Of the manifest.
  Manifest manifest;
  StoragePtr storage = file_system();
};

/// A run folder as it is at one moment. It only reads, and takes no lock.
class Catalog {
 public:
  /// A folder that does not exist is a run that has never saved. A history that is lost or damaged
  /// is rebuilt in memory from `latest` and the manifests.
  explicit Catalog(RunPaths paths);
  explicit Catalog(const fs::path& run) : Catalog(RunPaths(run)) {}

  [[nodiscard]] const RunPaths& paths() const { return paths_; }
  [[nodiscard]] const History& history() const { return history_; }
  /// Why the history had to be rebuilt, if it had.
  [[nodiscard]] const std::optional<Error>& history_problem() const { return history_problem_; }
  /// Whether the folder is one version or snapshot, and not a run.
  [[nodiscard]] bool is_single_version() const { return single_version_; }
  /// `misuse` if it is that.
  void require_run() const;
  [[nodiscard]] bool has_saved() const { return single_version_ || history_.current > 0; }

  /// The lines up to the current version, if this is a writer's catalog and it has checked them.
  [[nodiscard]] const std::optional<AlignedStats>& aligned_stats() const { return aligned_stats_; }

  /// The numbers of the committed versions that are still there, abandoned ones too, rising.
  [[nodiscard]] std::vector<Version> versions() const;
  [[nodiscard]] std::vector<Summary> list() const;

  /// Finds what a selector names. It is `absent` if there is no such thing.
  [[nodiscard]] Located locate(const std::string& selector) const;
  [[nodiscard]] Located load_version(Version version) const;
  [[nodiscard]] Located load_snapshot(const std::string& name) const;

 private:
  friend class RunWriter;

  void rebuild_history();
  [[nodiscard]] Located locate_step(std::int64_t step) const;

  RunPaths paths_;
  History history_;
  std::optional<Error> history_problem_;
  std::optional<AlignedStats> aligned_stats_;
  bool single_version_ = false;
};

/// Like `Catalog::locate`, and looks again if a writer moved on meanwhile. Nothing if the selector
/// is empty and the run has never saved.
[[nodiscard]] std::optional<Located> locate(const RunPaths& run, const std::string& selector = {});
/// The same, where nothing is `absent`.
[[nodiscard]] Located require(const RunPaths& run, const std::string& selector = {});

/// The number in `latest`, however an editor saved it, or nothing if it holds none.
[[nodiscard]] std::optional<Version> read_latest(const RunPaths& paths);
[[nodiscard]] std::optional<Version> parse_latest(std::string text);

[[nodiscard]] std::string latest_text(Version current);

}  // namespace shardkeep
