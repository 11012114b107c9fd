#include "catalog/lock/lease.hpp"

#include <algorithm>

#include "base/client_cache.hpp"
#include "base/error.hpp"
#include "base/file_system.hpp"
#include "base/folder.hpp"

namespace shardkeep {
namespace {

constexpr std::int64_t max_heartbeat_bytes = 4096;

}  // namespace

// It is written in place and has one size, so that no cache of names or sizes hides a change. Where
// a write that this host's death cuts short would block the next writer's read, only the size
// changes, and the file never has data.
void Lease::beat(File file) {
  if (!beats_by_size_) beats_by_size_ = profile_of(file.descriptor()).keeps_write_locks;
  if (*beats_by_size_) {
    file.resize(1 + (beats_++ % max_heartbeat_bytes));
  } else {
    file.write(0, fmt::format("{:016.3f}\n", clock_.seconds()));
  }
  file.close();
}

Lease::Lease(const RunPaths& paths, const std::string& token, double seconds)
    : folder_(paths.lease(token)), heartbeat_(paths.heartbeat(token)) {
  claim_folder(folder_);
  try {
    beat(File::open_to_write(heartbeat_));
  } catch (const Error&) {
    std::error_code left_to_the_next_writer;
    fs::remove_all(folder_, left_to_the_next_writer);
    throw;
  }
  heart_.give([this, seconds] { keep_beating(seconds); });
}

Lease::~Lease() {
  {
    const std::scoped_lock lock(mutex_);
    ending_ = true;
  }
  ended_.notify_all();
  heart_.wait_until_idle();
  std::error_code left_to_the_next_writer;
  fs::remove_all(folder_, left_to_the_next_writer);
}

void Lease::keep_beating(double seconds) {
  const std::chrono::duration<double> pause(seconds / heartbeats_per_lease);
  for (std::unique_lock lock(mutex_); !ended_.wait_for(lock, pause, [&] { return ending_; });) {
    try {
      beat(File::open_existing(heartbeat_));
    } catch (const std::exception&) {
      missed_beat_ = true;  // The next may work.
    }
  }
}

std::string read_heartbeat(const RunPaths& paths, const std::string& token) try {
  const fs::path path = paths.heartbeat(token);
  if (!exists_now(path)) return {};  // It also brings the size up to date.
  return read_file(path, max_heartbeat_bytes).value_or("");
} catch (const Error& error) {
  if (error.kind() != ErrorKind::damaged) throw;
  return {};  // It has shrunk under the read.
}

bool revoke_lease(const RunPaths& paths, const std::string& token) {
  constexpr int attempts = 50;
  const fs::path folder = paths.lease(token);
  // Its writer may be adding a file, and a listing may be out of date.
  for (int attempt = 0;; ++attempt) {
    if (!exists_now(folder)) return attempt > 0;
    if (attempt > 0) std::this_thread::sleep_for(std::chrono::milliseconds(50));
    std::error_code failure;
    fs::remove_all(folder, failure);
    if (!failure) return true;
    if (attempt == attempts) {
      errno = failure.value();
      fail_system(folder, "revoke the last writer's lease");
    }
  }
}

}  // namespace shardkeep
