#include "catalog/summary.hpp"

#include "catalog/divergence.hpp"

namespace shardkeep {

Summary listing_of(const Manifest& manifest) {
  Summary summary{{.version = manifest.version,
                   .step = manifest.step,
                   .epoch = manifest.epoch,
                   .time_seconds = manifest.time_seconds,
                   .ranks = manifest.ranks,
                   .metrics = manifest.metrics,
                   .diverged = diverged_by(manifest)},
                  manifest.abandoned,
                  doubtful_tensors(manifest)};
  for (const auto& [name, file] : manifest.files) {
    summary.bytes += std::min(file.bytes, std::numeric_limits<std::int64_t>::max() - summary.bytes);
  }
  return summary;
}

}  // namespace shardkeep
