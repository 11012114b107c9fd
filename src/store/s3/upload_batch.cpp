#include "store/s3/upload_batch.hpp"

#include "base/error.hpp"
#include "base/parallel.hpp"
#include "store/s3/remote_run.hpp"

namespace shardkeep {

Receipts upload_batch(const Bucket& bucket, const UploadBatch& batch, Share share,
                      const std::function<void(std::int64_t)>& on_sent) {
  if (!batch.files.empty()) {
    require_whole(batch.folder, read_manifest(batch.folder),
                  {batch.files.begin(), batch.files.end()}, share);
  }
  Receipts receipts(batch.parts.size());
  in_parallel(receipts.size(), bucket.connections(), [&](std::size_t i) {
    const auto& [upload, number, bytes, from] = batch.parts[i];
    receipts[i] = is_s3_address(from)
                      ? bucket.copy_part(upload, number, from, bytes)
                      : bucket.upload_part(upload, number, File::open_to_read(from), bytes);
    if (on_sent) on_sent(bytes.size());
  });
  return receipts;
}

}  // namespace shardkeep
