#include "store/s3/bucket_tier.hpp"

#include "store/s3/claims.hpp"
#include "store/s3/pull.hpp"

namespace shardkeep {

BucketTier::BucketTier(RemoteRun remote, const std::unique_ptr<RunWriter>& writer, bool needs_files,
                       Log log)
    : FolderTier(as_claimed(remote).paths),
      remote_(std::move(remote)),
      writer_(writer),
      needs_files_(needs_files),
      log_(std::move(log)) {}

Version BucketTier::fetch(const std::string& selector) const {
  const Located version = require(paths(), selector);
  pull_version(remote_, version, *writer_);
  return version.manifest.version;
}

void BucketTier::resume_from(Comm& comm, const Found& found) {
  const Version version = found.source->info().version;
  comm.on_root("restore: record the fallback", [&] {
    const bool is_current = version == writer_->history().current;
    // The folder does without the current version until the next save, unless that needs its files.
    if (is_current && !needs_files_) return writer_->set_aside(version);
    fetch(found.candidate.selector);
    if (is_current) return writer_->store_caught_up();
    writer_->switch_to(std::to_string(version), found.passed_over);
  });
  log_.info("read version {} from {}", version, remote_.paths.root().string());
}

}  // namespace shardkeep
