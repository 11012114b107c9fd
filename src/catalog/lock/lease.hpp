#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <string>

#include "base/clock.hpp"
#include "base/process.hpp"
#include "base/worker.hpp"
#include "catalog/paths.hpp"

namespace shardkeep {

inline constexpr int heartbeats_per_lease = 30;

/// A writer's own folder in the run, for as long as this lives. A file there changes with each
/// heartbeat, which shows other hosts that the writer is alive.
///
/// Whatever commits is renamed out of this folder. Once a successor has removed it, the file server
/// itself refuses that, however late the call arrives and whatever the writer's host has cached.
class Lease {
 public:
  Lease(const RunPaths& paths, const std::string& token, double seconds);
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  /// Whether a heartbeat has failed since the last call, as all do once the lease is revoked.
  [[nodiscard]] bool take_missed_beat() { return missed_beat_.exchange(false); }

  HomeProcess home;

 private:
  void beat(File file);
  void keep_beating(double seconds);

  fs::path folder_;
  fs::path heartbeat_;
  UnsetClock clock_;
  std::optional<bool> beats_by_size_;  // These two are the heart's, once it has started.
  std::int64_t beats_ = 0;
  std::atomic<bool> missed_beat_ = false;
  std::mutex mutex_;  // Guards `ending_`.
  SteadyCondition ended_;
  bool ending_ = false;
  Worker heart_;
};

/// Something that differs from one heartbeat to the next, and is empty if none can be read.
[[nodiscard]] std::string read_heartbeat(const RunPaths& paths, const std::string& token);

/// Removes a writer's lease. Returns whether it had one.
bool revoke_lease(const RunPaths& paths, const std::string& token);

}  // namespace shardkeep
