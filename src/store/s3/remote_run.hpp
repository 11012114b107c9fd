#pragma once

#include "catalog/paths.hpp"
#include "store/s3/bucket.hpp"

namespace shardkeep {

[[nodiscard]] bool is_s3_address(const fs::path& run);

/// The name of a run that still holds once the program has changed its working directory.
[[nodiscard]] fs::path anchored(fs::path run);

/// A run under a prefix of a bucket. Opening it makes no request.
struct RemoteRun {
  /// An address that is not `s3://BUCKET/PREFIX` is `misuse`.
  RemoteRun(const std::string& address, const S3& options);

  std::shared_ptr<Bucket> bucket;
  RunPaths paths;
};

/// The paths of a folder, or of a run in a bucket.
[[nodiscard]] RunPaths paths_of_run(const fs::path& run, const S3& options);

}  // namespace shardkeep
