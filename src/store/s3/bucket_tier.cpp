#include "store/s3/bucket_tier.hpp"

#include "store/s3/claims.hpp"
#include "store/s3/pull.hpp"

namespace shardkeep {

BucketTier::BucketTier(RemoteRun remote)
    : FolderTier(as_claimed(remote).paths), remote_(std::move(remote)) {}

void BucketTier::fetch(const Located& version, RunWriter& writer) const {
  pull_version(remote_, version, writer);
}

void BucketTier::resume_from(const Restored& restored, const std::string& selector,
                             bool needs_files, RunWriter& writer) const {
  const bool is_current = restored.version == writer.history().current;
  // The folder does without the current version until the next save, unless that needs its files.
  if (is_current && !needs_files) return writer.set_aside(restored.version);
  fetch(require(paths(), selector), writer);
  if (is_current) return writer.store_caught_up();
  writer.switch_to(std::to_string(restored.version), restored.passed_over);
}

}  // namespace shardkeep
