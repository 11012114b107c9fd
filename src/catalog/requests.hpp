// Requests from outside to the job that is writing a run. Each is a file that holds that writer's
// token, so no other writer obeys it.
#pragma once

#include "catalog/lock/lock.hpp"

namespace shardkeep {

enum class Request { save, stop };

/// Returns whether the writer took it within `wait_seconds`. With no writer, or one that ends
/// without taking it, nothing is left behind and the error names the last job.
[[nodiscard]] bool send_request(const RunPaths& paths, Request request, double wait_seconds);

/// Whether there is such a request for this writer. It then counts as answered.
[[nodiscard]] bool take_request(const RunPaths& paths, const WriterLock& lock, Request request);

void drop_requests(const RunPaths& paths);

}  // namespace shardkeep
