#pragma once

#include <functional>

#include "catalog/marks.hpp"

namespace shardkeep {

/// The pins and attached metrics of a run's versions, which a bucket has as one object.
class BucketMarks {
 public:
  [[nodiscard]] static fs::path address_in(const RunPaths& run) { return run.marks() / "all.json"; }
  /// What makes no sense is passed over.
  [[nodiscard]] static BucketMarks read(const RunPaths& run);
  [[nodiscard]] std::string text() const;

  /// Takes the marks of a folder, which alone can tell that a pin of one of its `versions` has
  /// ended. Forgets the versions that are neither among those nor in the bucket.
  void take_from(const RunPaths& folder, const std::vector<Version>& versions,
                 const std::function<bool(Version)>& is_in_bucket);
  /// Gives a version that the folder has the marks that it lacks there.
  void give_to(const RunPaths& folder, Version version) const;

  /// Without the pins whose time is up.
  [[nodiscard]] Marks now() const;

 private:
  std::map<Version, Json> metrics_;
  std::map<Version, double> pinned_until_;
};

}  // namespace shardkeep
