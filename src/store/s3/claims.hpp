// Keeps two jobs apart where a server ignores the conditions of writes.
//
// A job says what it is about to write in a claim, an object whose name no rival uses, and then
// lists the claims. Of two rivals at least one sees the other, and gives way. Claims never expire:
// they name what is written and not who writes it, so a successor goes on under those of a dead
// job.
#pragma once

#include <functional>

#include "catalog/catalog.hpp"
#include "store/s3/remote_run.hpp"

namespace shardkeep {

/// Whether the server refuses a write whose condition does not hold. It finds that out with a few
/// writes to `address`, which no one else may use, and then removes that object.
[[nodiscard]] bool checks_conditions(const Bucket& bucket, const std::string& address);

/// The folder for the claims of a run's history.
[[nodiscard]] fs::path claims_of(const RunPaths& run);
/// Whether this object in the folder of a version or snapshot is a claim.
[[nodiscard]] bool is_folder_claim(const fs::path& address);

/// Runs `write` with a folder of the bucket reserved for this version. It is `busy` if the folder
/// is another version's.
void with_folder_claimed(const Bucket& bucket, const fs::path& folder, const Located& version,
                         const std::function<void()>& write);

/// The right to make a history the bucket's. It holds that history and its stats, and stays until
/// the next takes its place.
class HistoryClaim {
 public:
  /// `put_stats` writes the stats to the address that it is given. It is `busy` unless all other
  /// claims lead up to `local`.
  HistoryClaim(RemoteRun remote, const Catalog& local, const History& history,
               const std::function<void(const fs::path&)>& put_stats);

  /// For when the history has been written. Removes the earlier claims, and returns a run that a
  /// successor has claimed meanwhile, if there is one: our writes may have landed on top of its.
  [[nodiscard]] std::optional<Catalog> settle(const Catalog& local) const;

 private:
  RemoteRun remote_;
  fs::path address_;
};

/// The run as one must see it who goes on with it: a history that a job has claimed, and did not
/// live to write, counts as written. It makes no request.
[[nodiscard]] RemoteRun as_claimed(RemoteRun remote);

}  // namespace shardkeep
