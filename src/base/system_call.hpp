#pragma once

#include <cerrno>

#include "base/client_cache.hpp"
#include "base/file.hpp"
#include "base/progress.hpp"

namespace shardkeep {

/// Repeats a system call that a signal interrupted, and counts it as progress.
template <class Call>
auto uninterrupted(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  const int cause = errno;
  ProgressListener::note();
  errno = cause;
  return result;
}

/// Repeats a call on a name that this host may remember wrongly, as absent or as some older file.
template <class Call>
auto on_fresh_name(const fs::path& path, Call call) {
  constexpr int stale_attempts = 5;
  auto result = uninterrupted(call);
  for (int attempt = 1; result < 0 && attempt < (errno == ESTALE ? stale_attempts : 2); ++attempt) {
    if (errno != ESTALE && errno != ENOENT) break;
    refresh_name(path);
    result = uninterrupted(call);
  }
  return result;
}

}  // namespace shardkeep
