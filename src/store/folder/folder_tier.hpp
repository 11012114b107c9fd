#pragma once

#include "catalog/run_writer.hpp"
#include "store/folder/folder_source.hpp"
#include "store/tier.hpp"

namespace shardkeep {

/// Collective. Rank 0 finds a version with `find`, and every rank gets its folder and manifest.
[[nodiscard]] std::optional<Located> share_version(
    Comm& comm, std::string_view phase, const std::function<std::optional<Located>()>& find);

/// A run in a folder's layout, on a file system or in a bucket, which is read where it lies.
class FolderTier : public Tier {
 public:
  explicit FolderTier(RunPaths paths) : paths_(std::move(paths)) {}

  /// The history's current version and its past: versions, and then snapshots.
  [[nodiscard]] std::vector<Candidate> list(Comm& comm, const History& history) override;
  /// It takes any selector, and an empty one for the current version.
  [[nodiscard]] std::shared_ptr<BlockSource> open(Comm& comm, const Candidate& save) override;
  /// Collective, and reads nothing. This place's copy of a version that is open in another.
  [[nodiscard]] std::shared_ptr<BlockSource> open_copy(Comm& comm, const Manifest& manifest) const;

  // These are for rank 0.

  [[nodiscard]] const RunPaths& paths() const { return paths_; }
  /// The run as this place knows it.
  [[nodiscard]] virtual Catalog catalog() const { return Catalog(paths_); }
  /// Nothing if the selector is empty and the run has never saved.
  [[nodiscard]] virtual std::optional<Located> find(const std::string& selector) const {
    return locate(paths_, selector);
  }

 private:
  RunPaths paths_;
};

}  // namespace shardkeep
