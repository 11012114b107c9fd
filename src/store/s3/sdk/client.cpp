#include "store/s3/sdk/client.hpp"

#include <aws/s3/model/HeadObjectRequest.h>

#include "base/error.hpp"

namespace shardkeep {
namespace {

/// A message of curl, the SDK or a server, up to where it may start to quote an address. That may
/// have a password or a signature, and may be too malformed for its end to be found.
std::string before_any_address(const std::string& message) {
  std::size_t end = std::min(message.find("://"), message.find('@'));
  if (const auto query = message.find('?'); message.find('=', query) != std::string::npos)
    end = std::min(end, query);
  if (end != std::string::npos) {
    const auto space = message.rfind(' ', end);
    end = space == std::string::npos ? 0 : space;
  }
  // What curl says about a proxy can have any part of its address.
  if (message.find("proxy") != std::string::npos || message.find("Proxy") != std::string::npos)
    end = std::min({end, message.find("; Details"), message.find(" '")});
  return message.substr(0, end);
}

}  // namespace

BucketClient::BucketClient(std::string bucket, Connection connection)
    : name_(std::move(bucket)),
      connection_(std::move(connection)),
      clients_{connection_.open()},
      region_(connection_.configuration.region) {}

std::string BucketClient::key_of(const std::string& address) const {
  return address.substr(std::min(address_of("").size(), address.size()));
}

std::string BucketClient::address_of(const std::string& key) const {
  return fmt::format("s3://{}/{}", name_, key);
}

void BucketClient::cancel() {
  const std::scoped_lock lock(mutex_);
  cancelled_ = true;
  for (const auto& client : clients_) client->DisableRequestProcessing();
}

bool BucketClient::is_absent(const Aws::S3::S3Error& error) {
  return error.GetExceptionName() == "NoSuchKey" || error.GetExceptionName() == "NoSuchUpload";
}

std::shared_ptr<Aws::S3::S3Client> BucketClient::current() {
  const std::scoped_lock lock(mutex_);
  return clients_.back();
}

bool BucketClient::move_region(const Aws::S3::S3Client& used, const Aws::S3::S3Error& error) {
  constexpr std::size_t most_moves = 4;
  const auto& headers = error.GetResponseHeaders();
  const auto named = headers.find("x-amz-bucket-region");
  const int status = status_of(error);
  if (named == headers.end() || (status != 301 && status != 307 && status != 400)) return false;
  const std::scoped_lock lock(mutex_);
  if (cancelled_) return false;
  if (clients_.back().get() != &used) return true;  // Another thread has been told first.
  if (named->second == region_ || clients_.size() > most_moves) return false;
  Connection moved = connection_;
  moved.configuration.region = region_ = named->second;
  clients_.push_back(moved.open());
  return true;
}

bool BucketClient::has_etag(const std::string& key, const std::string& etag) {
  const auto outcome = send(&Aws::S3::S3Client::HeadObject,
                            about<Aws::S3::Model::HeadObjectRequest>(address_of(key)));
  if (!outcome.IsSuccess() && status_of(outcome.GetError()) != 404)
    fail_with(outcome.GetError(), address_of(key));
  return outcome.IsSuccess() && unquoted(outcome.GetResult().GetETag()) == unquoted(etag);
}

std::string BucketClient::unquoted(std::string etag) {
  std::erase(etag, '"');
  return etag;
}

void BucketClient::rewind(const Aws::AmazonWebServiceRequest& request) {
  if (const auto body = request.GetBody()) {
    body->clear();
    body->seekg(0);
  }
}

void BucketClient::fail_with(const Aws::S3::S3Error& error, const std::string& address) const {
  const int status = status_of(error);
  const std::string& code = error.GetExceptionName();
  std::string said = fmt::format("{}{}{:.300}", code, code.empty() ? "" : ": ",
                                 before_any_address(error.GetMessage()));
  const auto keys = connection_.credentials->GetAWSCredentials();
  for (const std::string& secret : {keys.GetAWSSecretKey(), keys.GetSessionToken()}) {
    if (!secret.empty() && error.GetMessage().find(secret) != std::string::npos) said = code;
  }
  if (code == "NoSuchBucket")
    fail_at(address, ErrorKind::no_bucket, "the bucket {} does not exist", name_);
  if (status == 401 || status == 403 || code.ends_with("Token")) {
    fail_at(address, ErrorKind::denied, "the server refuses the credentials ({})", said);
  }
  if (status == 412) fail_at(address, ErrorKind::busy, "another job has written it ({})", said);
  if (status == 301) {
    fail_at(address, ErrorKind::unreachable,
            "the bucket is at another endpoint or in another region; name that one ({})", said);
  }
  if (status <= 0 || error.GetErrorType() == Aws::S3::S3Errors::NETWORK_CONNECTION) {
    fail_at(address, ErrorKind::unreachable, "cannot reach {} ({})",
            has_endpoint() ? connection_.configuration.endpointOverride : "S3", said);
  }
  fail_at(address, ErrorKind::io, "the request failed with status {} ({})", status, said);
}

}  // namespace shardkeep
