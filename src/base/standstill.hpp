#pragma once

#include <atomic>
#include <future>

#include "base/log.hpp"
#include "base/progress.hpp"
#include "base/text.hpp"
#include "base/worker.hpp"

namespace shardkeep {

/// While it lives, says so once if one call of this thread on a folder's files takes seconds.
class StandstillNotice {
 public:
  StandstillNotice(Log log, std::string folder) {
    watcher_.give([this, log = std::move(log), folder = std::move(folder)] {
      while (ended_.wait_for(std::chrono::seconds(2)) == std::future_status::timeout) {
        if (moved_.exchange(false)) continue;
        return log.warning(
            "waiting for the file server of {}. If hosts of the last job have died, the server "
            "keeps their files until its own lease runs out, which on NFS takes about 90 s",
            printable(folder));
      }
    });
  }
  StandstillNotice(const StandstillNotice&) = delete;
  StandstillNotice& operator=(const StandstillNotice&) = delete;
  ~StandstillNotice() { end_.set_value(); }

 private:
  std::promise<void> end_;
  std::future<void> ended_ = end_.get_future();
  std::atomic<bool> moved_ = true;
  ProgressListener listener_{[this] { moved_ = true; }};
  Worker watcher_;
};

}  // namespace shardkeep
