#include "remote/shipment.hpp"

#include "base/error.hpp"
#include "base/parallel.hpp"
#include "remote/remote_run.hpp"

namespace shardkeep {

Receipts ship(const Bucket& bucket, const Shipment& shipment, Share share,
              const std::function<void(std::int64_t)>& on_sent) {
  if (!shipment.files.empty()) {
    require_whole(shipment.folder, read_manifest(shipment.folder),
                  {shipment.files.begin(), shipment.files.end()}, share);
  }
  Receipts receipts(shipment.parts.size());
  in_parallel(receipts.size(), bucket.connections(), [&](std::size_t i) {
    const auto& [upload, number, bytes, from] = shipment.parts[i];
    receipts[i] = is_s3_address(from)
                      ? bucket.copy_part(upload, number, from, bytes)
                      : bucket.upload_part(upload, number, File::open_to_read(from), bytes);
    if (on_sent) on_sent(bytes.size());
  });
  return receipts;
}

}  // namespace shardkeep
