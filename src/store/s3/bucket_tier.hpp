#pragma once

#include "store/folder/folder_tier.hpp"
#include "store/s3/remote_run.hpp"

namespace shardkeep {

/// The copy of a job's run in a bucket.
class BucketTier final : public FolderTier {
 public:
  explicit BucketTier(RemoteRun remote);

  void fetch(const Located& version, RunWriter& writer) const override;
  void resume_from(const Restored& restored, const std::string& selector, bool needs_files,
                   RunWriter& writer) const override;

 private:
  RemoteRun remote_;
};

}  // namespace shardkeep
