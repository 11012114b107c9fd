#pragma once

#include "store/s3/bucket.hpp"

namespace shardkeep {

/// Whether the server refuses a write whose condition does not hold. It finds that out with a few
/// writes to `address`, which no one else may use, and then removes that object.
[[nodiscard]] bool checks_conditions(const Bucket& bucket, const std::string& address);

/// Removes an object that does no harm if it stays, so credentials that cannot delete will do.
void tidy_away(const Bucket& bucket, const std::string& address);

}  // namespace shardkeep
