#pragma once

#include <memory>

#include "catalog/run_writer.hpp"
#include "store/block_source.hpp"

namespace shardkeep {

/// One place for a run's saves: its folder, or a bucket. Nothing here is collective. All ranks call
/// `open`, and only rank 0 the rest.
class Tier {
 public:
  struct Save {
    Version version = 0;
    std::string selector;  ///< Its number, or a snapshot's name.
  };

  Tier() = default;
  Tier(const Tier&) = delete;
  Tier& operator=(const Tier&) = delete;
  virtual ~Tier() = default;

  /// The run as this place knows it.
  [[nodiscard]] virtual Catalog catalog() const = 0;
  /// What it has of a history's current version and of its past: versions, and then snapshots.
  [[nodiscard]] std::vector<Save> list(const History& history) const;
  /// Where it has or would have a version.
  [[nodiscard]] virtual fs::path folder_of(Version version) const = 0;
  /// Nothing if the selector is empty and the run has never saved.
  [[nodiscard]] virtual std::optional<Located> find(const std::string& selector) const = 0;
  [[nodiscard]] virtual std::shared_ptr<BlockSource> open(Located version) const = 0;

  /// Makes a version of this place one that the writer's folder holds.
  virtual void fetch(const Located& version, RunWriter& writer) const = 0;
  /// Makes the writer go on from what was restored from here. `needs_files` says whether the next
  /// save will refer to that.
  virtual void resume_from(const Restored& restored, const std::string& selector, bool needs_files,
                           RunWriter& writer) const = 0;
};

}  // namespace shardkeep
