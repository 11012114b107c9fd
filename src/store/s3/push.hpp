#pragma once

#include <map>

#include "base/log.hpp"
#include "store/s3/remote_run.hpp"
#include "store/s3/upload.hpp"

namespace shardkeep {

/// Brings a run in a bucket up to a run folder. It needs no MPI, and takes no lock.
class Pusher {
 public:
  /// `pin_owner` names the pin that keeps a version from being pruned while it is uploaded.
  Pusher(RemoteRun remote, BatchUploader upload, std::int64_t part_bytes, std::string pin_owner,
         Log log);

  /// Uploads the current version and the snapshots, with `all` every live version too, and then the
  /// history. Returns false if the folder lacks its current version, and so has nothing to give.
  bool push(const Catalog& local, bool all = false);

  /// Makes the next push abort the run's unfinished uploads, which another push may be busy with.
  void sweep_next() { sweep_ = true; }

  /// After a push: removes what `keep` no longer keeps, and unfinished versions of this run.
  void prune(const Catalog& local, const Keep& keep);

 private:
  using Etags = std::map<std::string, std::string>;

  /// Null if that folder of the bucket has no sound manifest.
  [[nodiscard]] const Manifest* manifest_at(const fs::path& folder);
  /// The same, and null too unless all its files are there.
  [[nodiscard]] const Manifest* whole_at(const fs::path& folder);
  void abandon_uploads(const Catalog& local) const;
  void push_version(const Catalog& local, Version version);
  void push_snapshot(const Catalog& local, const std::string& name);
  void replace(const fs::path& address, const std::string& text);

  RemoteRun remote_;
  Bucket& bucket_;
  Uploader uploader_;
  std::string pin_owner_;
  Log log_;
  bool sweep_ = false;
  std::optional<Version> found_current_;  // The bucket's, before the first push.
  Etags etags_;                           // Of all objects, as a push found them.
  std::map<std::string, std::pair<std::string, Manifest>> manifests_;  // With their etags.
};

}  // namespace shardkeep
