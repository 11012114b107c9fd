#pragma once

#include <map>

#include "catalog/catalog.hpp"
#include "store/s3/bucket_marks.hpp"
#include "store/s3/remote_run.hpp"

namespace shardkeep {

/// What objects a run has in a bucket, as one who writes there remembers them.
class BucketIndex {
 public:
  explicit BucketIndex(RemoteRun remote) : remote_(std::move(remote)) {}

  /// Removes unfinished versions of `run`, and whole ones that are no longer kept, among the
  /// objects that are known. What the folder has stays. What it has `pruned` of this job's
  /// versions goes. All else is judged by `keep`, among the versions that the bucket has.
  void prune(const Catalog& run, const Keep& keep, const std::set<Version>& pruned);

  [[nodiscard]] const RemoteRun& run() const { return remote_; }
  [[nodiscard]] const RunPaths& paths() const { return remote_.paths; }
  [[nodiscard]] Bucket& bucket() const { return *remote_.bucket; }
  /// Learns of all objects anew.
  void list_objects();
  /// Learns of one anew.
  void look_at(const fs::path& address);
  /// A version has been uploaded into this folder.
  void note_version(const fs::path& folder, const Manifest& manifest);
  /// Versions up to the first that this is told of are from before this job.
  void note_found(Version current) { found_current_ = found_current_.value_or(current); }
  [[nodiscard]] bool was_found(Version version) const { return version <= found_current_; }

  /// Empty if the object is not known.
  [[nodiscard]] std::string etag_of(const fs::path& address) const;
  /// Null if that folder has no sound manifest. It lacks the tensors and values.
  [[nodiscard]] const Manifest* manifest_at(const fs::path& folder);
  /// The same, and null too unless all its files are there.
  [[nodiscard]] const Manifest* whole_at(const fs::path& folder);
  [[nodiscard]] const BucketMarks& marks();

 private:
  struct Known {
    std::string etag;
    Summary listing;
    Manifest manifest;
  };

  void remember(const fs::path& folder, std::string etag, Manifest manifest);
  void remove(const std::string& address);
  void remove_unfinished(Version version, const std::vector<std::string>& addresses,
                         const std::string& run_id);

  RemoteRun remote_;
  std::optional<Version> found_current_;
  std::map<std::string, std::string> etags_;
  std::map<std::string, Known> manifests_;
  BucketMarks marks_;
  std::string marks_etag_;
};

}  // namespace shardkeep
