#pragma once

#include <map>

#include "base/log.hpp"
#include "store/s3/bucket_index.hpp"
#include "store/s3/stats_upload.hpp"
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

  /// After a push it knows what there is to prune.
  [[nodiscard]] BucketIndex& index() { return index_; }

 private:
  /// What the last push has left in the bucket. While that still stands, the next need not list the
  /// objects or read the snapshots.
  struct LastPush {
    History history{};
    std::map<std::string, fs::file_time_type> snapshots{};  ///< With the time of their manifests.
  };

  void push_stats(const StatsText& text, const fs::path& address);
  void abandon_uploads(const Catalog& local) const;
  void push_version(const Catalog& local, Version version);
  /// Returns false if it is left for the next push.
  bool push_snapshot(const Catalog& local, const std::string& name);
  void replace(const fs::path& address, const std::string& text);

  BucketIndex index_;
  Bucket& bucket_;
  Uploader uploader_;
  StatsUploader stats_;
  std::string pin_owner_;
  Log log_;
  bool sweep_ = false;
  std::optional<LastPush> last_push_;
};

}  // namespace shardkeep
