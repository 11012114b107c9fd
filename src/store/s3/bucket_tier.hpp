#pragma once

#include "store/folder/folder_tier.hpp"
#include "store/s3/remote_run.hpp"

namespace shardkeep {

/// The copy of a job's run in a bucket. The mirror fills it, so it takes no saves itself.
class BucketTier final : public FolderTier {
 public:
  /// `writer` is null but on rank 0. With `needs_files`, a save refers to the files of the last.
  BucketTier(RemoteRun remote, const std::unique_ptr<RunWriter>& writer, bool needs_files, Log log);

  void resume_from(Comm& comm, const Found& found) override;
  /// For rank 0. Puts a version into the writer's folder, and returns its number.
  Version fetch(const std::string& selector) const;

 private:
  RemoteRun remote_;
  const std::unique_ptr<RunWriter>& writer_;
  bool needs_files_;
  Log log_;
};

}  // namespace shardkeep
