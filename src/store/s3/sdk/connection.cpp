#include "store/s3/sdk/connection.hpp"

#include <aws/core/Aws.h>
#include <aws/core/client/DefaultRetryStrategy.h>
#include <aws/core/http/curl/CurlHttpClient.h>

#include <cstdlib>
#include <mutex>

#include "base/bundled.hpp"
#include "base/error.hpp"
#include "base/interrupt.hpp"
#include "store/s3/sdk/credentials.hpp"

namespace shardkeep {
namespace {

std::string first_of(const std::string& given, std::initializer_list<const char*> variables) {
  if (!given.empty()) return given;
  for (const char* name : variables) {
    if (const char* value = secure_getenv(name); value != nullptr && *value != 0) return value;
  }
  return {};
}

/// Also tries again when the bytes were changed on their way, or two conditional writes met.
class Retries final : public Aws::Client::DefaultRetryStrategy {
 public:
  explicit Retries(int attempts) : DefaultRetryStrategy(attempts - 1, 50) {}

  bool ShouldRetry(const Aws::Client::AWSError<Aws::Client::CoreErrors>& error,
                   long retries) const override {
    if (is_interrupted()) return false;
    const std::string& name = error.GetExceptionName();
    const bool changed = name == "BadDigest" || name == "IncompleteBody" ||
                         name == "MalformedXML" || name == "InvalidPart" ||
                         name.ends_with("Mismatch") ||
                         error.GetErrorType() == Aws::Client::CoreErrors::VALIDATION;
    const auto status = static_cast<int>(error.GetResponseCode());
    if (status == 503 || status == 429) {
      return retries < 2 * m_maxRetries + 1 && retries < 10;  // It asks us to slow down.
    }
    return changed || status == 409 ? retries < m_maxRetries
                                    : DefaultRetryStrategy::ShouldRetry(error, retries);
  }
};

class CancellableHttp final : public Aws::Http::CurlHttpClient {
 public:
  using CurlHttpClient::CurlHttpClient;

 protected:
  void OverrideOptionsOnConnectionHandle(CURL* handle) const override {
    const curl_xferinfo_callback is_cancelled = [](void* self, curl_off_t, curl_off_t, curl_off_t,
                                                   curl_off_t) {
      const auto* http = static_cast<const CancellableHttp*>(self);
      return http->IsRequestProcessingEnabled() && !is_interrupted() ? 0 : 1;
    };
    curl_easy_setopt(handle, CURLOPT_XFERINFOFUNCTION, is_cancelled);
    curl_easy_setopt(handle, CURLOPT_XFERINFODATA, this);
    curl_easy_setopt(handle, CURLOPT_NOPROGRESS, 0L);
  }
};

}  // namespace

std::shared_ptr<Aws::S3::S3Client> Connection::open() const {
  auto client = std::make_shared<Aws::S3::S3Client>(credentials, nullptr, configuration);
  // The SDK's own way to choose an HTTP client is for the whole process, which is not ours to
  // change.
  const_cast<std::shared_ptr<Aws::Http::HttpClient>&>(client->GetHttpClient()) =
      std::make_shared<CancellableHttp>(configuration);
  return client;
}

Connection connection_for(const S3& options) {
  if (options.attempts < 1 || options.connections < 1 ||
      !(options.timeout_seconds >= 1 && options.timeout_seconds < 1e6)) {
    fail(ErrorKind::misuse, "attempts, connections and timeout_seconds of S3 must be at least 1");
  }
  // It is never shut down, since the application may use the SDK too.
  static std::once_flag started;
  std::call_once(started, [] { Aws::InitAPI({}); });

  const bool no_metadata = !options.instance_metadata;
  auto configuration =
      options.profile.empty()
          ? Aws::S3::S3ClientConfiguration(Aws::Client::ClientConfigurationInitValues{no_metadata})
          : Aws::S3::S3ClientConfiguration(options.profile.c_str(), no_metadata);
  configuration.disableIMDS = no_metadata;
  const std::string endpoint =
      first_of(options.endpoint, {"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"});
  if (!endpoint.empty()) {
    if (endpoint.find_first_of("@?# ") != std::string::npos ||
        !(endpoint.starts_with("http://") || endpoint.starts_with("https://"))) {
      fail(ErrorKind::misuse,
           "an endpoint is like https://HOST:PORT, with no user name, password or query");
    }
    configuration.endpointOverride = endpoint;
    configuration.useVirtualAddressing = options.virtual_host;
  }
  if (auto region = first_of(options.region, {"AWS_REGION", "AWS_DEFAULT_REGION"}); !region.empty())
    configuration.region = region;
  configuration.caFile = first_of({}, {"AWS_CA_BUNDLE"});
  if (configuration.caFile.empty()) configuration.caFile = bundled_file("cacert.pem");
  configuration.allowSystemProxy = true;
  configuration.disableExpectHeader = true;
  configuration.connectTimeoutMs = configuration.requestTimeoutMs =
      static_cast<long>(1000 * options.timeout_seconds);
  configuration.maxConnections = 2 * options.connections;
  configuration.retryStrategy = std::make_shared<Retries>(options.attempts);
  configuration.checksumConfig.requestChecksumCalculation =
      Aws::Client::RequestChecksumCalculation::WHEN_REQUIRED;
  configuration.checksumConfig.responseChecksumValidation =
      Aws::Client::ResponseChecksumValidation::WHEN_REQUIRED;
  return {configuration, credentials_for(options, configuration)};
}

}  // namespace shardkeep
