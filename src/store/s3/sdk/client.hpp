#pragma once

#include <atomic>
#include <mutex>
#include <string>

#include "base/progress.hpp"
#include "store/s3/sdk/connection.hpp"

namespace shardkeep {

/// Sends the SDK's requests to one bucket, in the way that its server turns out to need, and makes
/// errors of the failures. Any thread may use it.
class BucketClient {
 public:
  BucketClient(std::string bucket, Connection connection);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] bool has_endpoint() const {
    return !connection_.configuration.endpointOverride.empty();
  }
  [[nodiscard]] std::string key_of(const std::string& address) const;
  [[nodiscard]] std::string address_of(const std::string& key) const;

  template <class Request>
  [[nodiscard]] Request about(const std::string& address) {
    Request request;
    request.SetBucket(name_);
    request.SetKey(key_of(address));
    request.SetDataSentEventHandler([this](auto&&...) { ++traffic_; });
    request.SetDataReceivedEventHandler([this](auto&&...) { ++traffic_; });
    return request;
  }

  /// If the bucket is in another region, the request is sent there, and so are all later ones.
  template <class Outcome, class Request>
  Outcome send(Outcome (Aws::S3::S3Client::*call)(const Request&) const, const Request& request) {
    const auto client = current();
    Outcome outcome = (*client.*call)(request);
    ProgressListener::note();
    if (outcome.IsSuccess()) ++traffic_;
    if (outcome.IsSuccess() || !move_region(*client, outcome.GetError())) return outcome;
    rewind(request);
    return (*current().*call)(request);
  }

  /// A write that needs the object to have the `etag`, or, without one, not to exist. Some releases
  /// of Ceph take an ETag only without its quotes. That spelling is tried only if the object is
  /// seen to have the ETag still, so a server that would ignore it is never sent it in a race.
  template <class Outcome, class Request>
  Outcome send_if(Outcome (Aws::S3::S3Client::*call)(const Request&) const, Request& request,
                  const std::string& etag) {
    if (etag.empty()) return send(call, request.WithIfNoneMatch("*"));
    const bool bare = bare_etags_;
    Outcome outcome = send(call, request.WithIfMatch(bare ? unquoted(etag) : etag));
    if (outcome.IsSuccess() || bare || status_of(outcome.GetError()) != 412 ||
        !has_etag(request.GetKey(), etag)) {
      return outcome;
    }
    rewind(request);
    outcome = send(call, request.WithIfMatch(unquoted(etag)));
    if (outcome.IsSuccess()) bare_etags_ = true;
    return outcome;
  }

  template <class Outcome>
  auto result(Outcome outcome, const std::string& address) const {
    if (!outcome.IsSuccess()) fail_with(outcome.GetError(), address);
    return outcome.GetResultWithOwnership();
  }

  /// Makes all requests fail at once, those under way too.
  void cancel();
  [[nodiscard]] std::int64_t traffic() const { return traffic_; }

  [[nodiscard]] static int status_of(const Aws::S3::S3Error& error) {
    return static_cast<int>(error.GetResponseCode());
  }
  /// A missing key or upload, and not a missing bucket or a proxy's own page.
  [[nodiscard]] static bool is_absent(const Aws::S3::S3Error& error);

 private:
  [[nodiscard]] std::shared_ptr<Aws::S3::S3Client> current();
  /// Returns whether the error says that `used` was for another region than the bucket's.
  bool move_region(const Aws::S3::S3Client& used, const Aws::S3::S3Error& error);
  [[nodiscard]] bool has_etag(const std::string& key, const std::string& etag);
  [[noreturn]] void fail_with(const Aws::S3::S3Error& error, const std::string& address) const;
  [[nodiscard]] static std::string unquoted(std::string etag);
  static void rewind(const Aws::AmazonWebServiceRequest& request);

  const std::string name_;
  const Connection connection_;
  std::atomic<bool> bare_etags_ = false;
  std::atomic<std::int64_t> traffic_ = 0;
  std::mutex mutex_;
  /// By `mutex_`, as are the next two. The last is for `region_`; the others may still be in use.
  std::vector<std::shared_ptr<Aws::S3::S3Client>> clients_;
  std::string region_;
  bool cancelled_ = false;
};

}  // namespace shardkeep
