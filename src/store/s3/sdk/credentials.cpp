#include "store/s3/sdk/credentials.hpp"

#include <aws/core/auth/AWSCredentialsProviderChain.h>
#include <aws/core/auth/LoginCredentialsProvider.h>
#include <aws/core/auth/ProfileCredentialsProvider.h>
#include <aws/core/auth/SSOCredentialsProvider.h>
#include <aws/core/auth/STSCredentialsProvider.h>
#include <aws/core/config/AWSProfileConfigLoader.h>

#include <mutex>

#include "base/error.hpp"

namespace shardkeep {
namespace {

namespace auth = Aws::Auth;
using Provider = std::shared_ptr<auth::AWSCredentialsProvider>;

/// The SDK's default chain without the metadata services, which that asks for a region as soon as
/// it is made. A profile that is named leaves the environment out too.
class ChainWithoutMetadata final : public auth::AWSCredentialsProviderChain {
 public:
  ChainWithoutMetadata(const Aws::Client::ClientConfiguration& configuration,
                       bool with_environment) {
    const auto& settings = configuration.credentialProviderConfig;
    if (with_environment) add<auth::EnvironmentAWSCredentialsProvider>();
    add<auth::ProfileCredentialsProvider>(settings);
    add<auth::ProcessCredentialsProvider>(settings.profile);
    if (with_environment) add<auth::STSAssumeRoleWebIdentityCredentialsProvider>(settings);
    // It is this provider that asks for a region, if neither the environment nor the profile has
    // one.
    if (const auto profile = Aws::Config::GetCachedConfigProfile(settings.profile);
        profile.IsSsoSessionSet() || !profile.GetSsoStartUrl().empty()) {
      add<auth::SSOCredentialsProvider>(
          settings.profile, std::make_shared<Aws::Client::ClientConfiguration>(configuration));
    }
    add<auth::LoginCredentialsProvider>(settings);
  }

 private:
  template <class Kind>
  void add(const auto&... arguments) {
    AddProvider(std::make_shared<Kind>(arguments...));
  }
};

/// The SDK's chain cannot be given a file. This one is read again now and then, since keys are
/// rotated.
class FileCredentials final : public auth::AWSCredentialsProvider {
 public:
  FileCredentials(std::string path, std::string profile)
      : path_(std::move(path)), profile_(std::move(profile)) {}

  auth::AWSCredentials GetAWSCredentials() override {
    const std::scoped_lock lock(mutex_);
    if (!credentials_.IsEmpty() && !IsTimeToRefresh(60'000)) return credentials_;
    Reload();
    Aws::Config::AWSConfigFileProfileConfigLoader loader(path_);
    if (loader.Load() && loader.GetProfiles().contains(profile_)) {
      credentials_ = loader.GetProfiles().at(profile_).GetCredentials();
    }
    return credentials_;
  }

 private:
  std::string path_;
  std::string profile_;
  std::mutex mutex_;
  auth::AWSCredentials credentials_;
};

}  // namespace

Provider credentials_for(const S3& options, Aws::Client::ClientConfiguration configuration) {
  configuration.endpointOverride.clear();  // That is the bucket's server, which must get no login.
  auto& settings = configuration.credentialProviderConfig;
  settings.profile = options.profile.empty() ? auth::GetConfigProfileName() : options.profile;
  settings.region = configuration.region;
  settings.allowSystemProxy = configuration.allowSystemProxy;
  const std::string& file = options.credentials_file;
  if (file.find("://") != std::string::npos)
    fail(ErrorKind::misuse, "the credentials file must be a file, and not an address");
  Provider provider;
  if (!file.empty()) {
    provider = std::make_shared<FileCredentials>(file, settings.profile);
  } else if (options.instance_metadata && options.profile.empty()) {
    provider = std::make_shared<auth::DefaultAWSCredentialsProviderChain>(settings);
  } else {
    provider = std::make_shared<ChainWithoutMetadata>(configuration, options.profile.empty());
  }
  const auto keys = provider->GetAWSCredentials();
  if (!keys.GetAWSAccessKeyId().empty() && !keys.GetAWSSecretKey().empty()) return provider;
  if (!file.empty()) {
    fail(ErrorKind::denied,
         "there are no credentials: {} cannot be read, or has no aws_access_key_id and "
         "aws_secret_access_key under [{}]",
         file, settings.profile);
  }
  fail(ErrorKind::denied,
       "there are no credentials: {}the profile [{}] has no keys, and no role, SSO login or "
       "process that gives any",
       options.profile.empty() ? "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY are not both set, no "
                                 "web identity is accepted, and "
                               : "",
       settings.profile);
}

}  // namespace shardkeep
