#pragma once

#include <map>

#include "base/hash.hpp"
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

  /// Uploads the current version, the marks and the snapshots, and with `all` every other version.
  /// Returns as `push_current` does, and throws what was left out.
  bool push(const Catalog& local, bool all);

  /// Uploads the current version with its snapshots, the stats and the history. Returns false if
  /// the folder lacks its current version, and so has nothing to give.
  bool push_current(const Catalog& local);

  /// After that, uploads the marks, and then the snapshots and versions that the bucket lacks. It
  /// makes no request if there is nothing new. `may_go_on` is asked before each of them, and its
  /// no is returned.
  bool push_rest(const Catalog& local, const std::function<bool()>& may_go_on);
  /// Why the first of the versions and snapshots that can never be uploaded was passed over.
  [[nodiscard]] const std::optional<Error>& left_out() const { return left_out_; }
  /// How many versions and snapshots have been uploaded.
  [[nodiscard]] std::int64_t uploads() const { return uploads_; }

  /// Makes the next push list the objects, and abort the run's unfinished uploads, which another
  /// push may be busy with.
  void sweep_next() {
    sweep_ = true;
    last_push_ = {};
  }

  /// After a push it knows what there is to prune.
  [[nodiscard]] BucketIndex& index() { return index_; }

 private:
  /// What the last push has left in the bucket. While that still stands, the next need not list the
  /// objects or read the manifests.
  struct LastPush {
    History history{};
    std::set<Version> versions{};
    std::map<std::string, fs::file_time_type> snapshots{};  ///< With the time of their manifests.
  };

  /// Brings the index up to date, and refuses a bucket that `local` cannot go on from.
  [[nodiscard]] Catalog look_at_bucket(const Catalog& local);
  void abandon_uploads(const Catalog& local) const;
  /// The first call asks the server.
  [[nodiscard]] bool can_rely_on_conditions();

  /// Without `stats`, those in the bucket stay.
  void commit(const Catalog& local, const Catalog& remote, const History& history,
              std::optional<StatsText> stats);
  void write_history(const Catalog& remote, const History& history,
                     const std::optional<StatsText>& stats);
  void push_marks(const Catalog& local);
  void push_abandoned_stats(const Catalog& local);

  bool push_snapshots(const Catalog& local, bool only_current,
                      const std::function<bool()>& may_go_on);
  void push_snapshot(const Located& snapshot, const std::string& name);
  [[nodiscard]] bool is_known_to_have(const Catalog& local, Version version) const;
  void push_version(const Catalog& local, Version version);
  /// Uploads the data files, then the `stats` if there are any, and then the manifest.
  void upload_folder(const Located& version, const fs::path& folder,
                     const std::optional<StatsText>& stats);
  /// Runs the upload of a folder that the rest does not depend on, and notes a lasting failure.
  void try_to_push(const fs::path& folder, const std::function<void()>& upload);
  /// Whether it has had such a failure, which is then noted again.
  [[nodiscard]] bool is_left_out(const fs::path& folder);

  BucketIndex index_;
  Bucket& bucket_;
  Uploader uploader_;
  StatsUploader stats_;
  fs::file_time_type abandoned_stats_time_ = fs::file_time_type::min();  // Of what was last pushed.
  std::string pin_owner_;
  Log log_;
  std::string probe_name_ = "probe." + random_id();
  std::optional<bool> checks_conditions_;
  bool sweep_ = false;
  LastPush last_push_;
  std::map<fs::path, Error> refused_;  // By their folders, which are not tried again.
  std::optional<Error> left_out_;
  std::int64_t uploads_ = 0;
};

}  // namespace shardkeep
