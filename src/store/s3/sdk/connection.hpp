#pragma once

#include <aws/core/auth/AWSCredentialsProvider.h>
#include <aws/core/client/AWSClient.h>
#include <aws/s3/S3ClientConfiguration.h>

#include <shardkeep/options.hpp>

namespace shardkeep {

/// What the options and the environment say of how to reach a server.
struct Connection {
  Aws::S3::S3ClientConfiguration configuration;
  std::shared_ptr<Aws::Auth::AWSCredentialsProvider> credentials;
};

/// Starts the SDK, if this is its first use.
[[nodiscard]] Connection connection_for(const S3& options);

/// Makes `DisableRequestProcessing` also end a request that is waiting for a silent server.
void make_cancellable(Aws::Client::AWSClient& client, const Connection& connection);

}  // namespace shardkeep
