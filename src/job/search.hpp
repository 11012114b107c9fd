// Rank 0 looks for a version, and tells the others.
#pragma once

#include "comm/comm.hpp"
#include "store/tier.hpp"

namespace shardkeep {

/// Collective. Rank 0 finds a version with `find`, and every rank gets its folder and manifest.
[[nodiscard]] std::optional<Located> share_version(
    Comm& comm, std::string_view phase, const std::function<std::optional<Located>()>& find,
    std::string_view fingerprint = {});

/// Where a restore looks.
struct Search {
  std::vector<std::shared_ptr<Tier>> tiers{};  ///< Copies of one run. The first has its history.
  std::string selector{};
  fs::path safetensors{};  ///< If that is what the address names.
  RunPaths run{{}};        ///< Of the first tier, if an address has named it.
};

/// Collective. How an address splits depends on the file system, so rank 0 decides.
[[nodiscard]] Search share_address(Comm& comm, const std::string& text, const S3& s3);

}  // namespace shardkeep
