// For a build without the AWS SDK. No Bucket can be made, so its other calls are never reached.
#include <cstdlib>

#include "base/error.hpp"
#include "store/s3/bucket.hpp"

namespace shardkeep {

class BucketClient {};

Bucket::Bucket(const std::string&, const S3& options) : connections_(options.connections) {
  fail(ErrorKind::unsupported,
       "this shardkeep was built without S3; install aws-sdk-cpp, and build with SHARDKEEP_S3=ON");
}
Bucket::~Bucket() = default;

using Name = const std::string&;
void Bucket::cancel() { std::abort(); }
std::int64_t Bucket::traffic() const { std::abort(); }
std::optional<Bucket::Object> Bucket::head(Name) const { std::abort(); }
std::optional<std::string> Bucket::get(Name) const { std::abort(); }
void Bucket::get(Name, std::int64_t, std::span<std::byte>) const { std::abort(); }
std::vector<Bucket::Object> Bucket::list(Name) const { std::abort(); }
void Bucket::remove(Name) const { std::abort(); }
void Bucket::put(Name, std::string_view, Name) const { std::abort(); }
void Bucket::put(Name, const File&, Name) const { std::abort(); }
Bucket::Upload Bucket::start_upload(Name, Name, bool) const { std::abort(); }
Bucket::Receipt Bucket::upload_part(const Upload&, int, const File&, Range) const { std::abort(); }
Bucket::Receipt Bucket::copy_part(const Upload&, int, Name, Range) const { std::abort(); }
Bucket::Receipt Bucket::upload_part(const Upload&, int, std::string_view) const { std::abort(); }
bool Bucket::complete(const Upload&, const std::vector<Receipt>&, const std::string&) const {
  std::abort();
}
void Bucket::abort(const Upload&) const { std::abort(); }
std::vector<Bucket::Upload> Bucket::unfinished_uploads(Name) const { std::abort(); }

}  // namespace shardkeep
