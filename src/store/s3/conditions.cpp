#include "store/s3/conditions.hpp"

#include "base/error.hpp"
#include "base/hash.hpp"

namespace shardkeep {

bool checks_conditions(const Bucket& bucket, const std::string& address) {
  const auto is_refused = [&](const std::string& etag) {
    try {
      bucket.put(address, random_id(), etag);
      return false;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::busy) throw;
      return true;
    }
  };
  // Either answer to a write that should pass will do, since a lost answer makes it a second write.
  (void)is_refused({});
  bool checks = is_refused({});
  if (checks) {
    const auto object = bucket.head(address);
    if (!object) fail_at(address, ErrorKind::io, "the server lacks what was just written");
    (void)is_refused(object->etag);
    checks = is_refused(object->etag);
  }
  tidy_away(bucket, address);
  return checks;
}

void tidy_away(const Bucket& bucket, const std::string& address) {
  try {
    bucket.remove(address);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::denied) throw;
  }
}

}  // namespace shardkeep
