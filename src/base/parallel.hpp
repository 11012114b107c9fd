#pragma once

#include <atomic>
#include <future>
#include <vector>

#include "base/progress.hpp"

namespace shardkeep {

/// Calls `work(i)` for each `i` below `count`, on up to `threads` threads, of which this is one.
/// After a failure no more is started, and one of the errors is thrown.
template <class Work>
void in_parallel(std::size_t count, int threads, Work work) {
  std::atomic<std::size_t> next = 0;
  const auto serve = [&] {
    try {
      for (auto i = next++; i < count; i = next++) {
        work(i);
        ProgressListener::note();
      }
    } catch (...) {
      next = count;
      throw;
    }
  };
  std::vector<std::future<void>> helpers;
  for (std::size_t i = 1; i < std::min<std::size_t>(count, threads); ++i)
    helpers.push_back(std::async(std::launch::async, serve));
  serve();
  for (auto& helper : helpers) helper.get();
}

}  // namespace shardkeep
