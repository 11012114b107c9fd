#include "store/s3/claims.hpp"

#include <ranges>
#include <thread>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "catalog/lineage.hpp"
#include "store/s3/upload.hpp"

namespace shardkeep {
namespace {

constexpr std::string_view folder_claim_start = "claim.";

bool is_history_claim(const fs::path& address) { return address.extension() == ".json"; }
fs::path stats_of_claim(fs::path claim) { return claim.replace_extension(".jsonl"); }

/// Removes an object that does no harm if it stays, so credentials that cannot delete will do.
void tidy_away(const Bucket& bucket, const std::string& address) {
  try {
    bucket.remove(address);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::denied) throw;
  }
}

/// A run whose history and stats are those of a claim.
class ClaimedStorage final : public Storage {
 public:
  /// `claim` gives an empty path if the run's own are to be read.
  ClaimedStorage(RunPaths run, std::function<fs::path()> claim)
      : run_(std::move(run)), claim_(std::move(claim)) {}

  [[nodiscard]] bool is_remote() const override { return true; }
  [[nodiscard]] std::optional<std::string> read(const fs::path& path,
                                                std::int64_t limit_bytes) const override {
    return run_.storage()->read(place_of(path), limit_bytes);
  }
  [[nodiscard]] std::vector<std::string> list(const fs::path& folder) const override {
    return run_.storage()->list(folder);
  }
  [[nodiscard]] bool has_file(const fs::path& path) const override {
    return run_.storage()->has_file(place_of(path));
  }
  [[nodiscard]] bool has_folder(const fs::path& folder) const override {
    return run_.storage()->has_folder(folder);
  }
  [[nodiscard]] std::unique_ptr<Blob> open(const fs::path& path) const override {
    return run_.storage()->open(place_of(path));
  }

 private:
  [[nodiscard]] fs::path place_of(const fs::path& path) const {
    if (path != run_.history() && path != run_.stats()) return path;
    fs::path claim = claim_();
    if (claim.empty()) return path;
    if (path == run_.stats()) return stats_of_claim(claim);
    return claim;
  }

  RunPaths run_;
  std::function<fs::path()> claim_;
};

Catalog run_claimed_by(const RunPaths& run, const fs::path& claim) {
  return Catalog(
      RunPaths(run.root(), std::make_shared<ClaimedStorage>(run, [claim] { return claim; })));
}

/// Whether the claimed run has come further than `run`. Nothing if the two cannot be compared: they
/// are on different lines, or the claim is gone or damaged.
std::optional<bool> claim_is_ahead(const Catalog& claimed, const Catalog& run) {
  if (claimed.history_problem() || !claimed.has_saved()) return std::nullopt;
  try {
    return is_ahead(claimed, run);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::mismatch) throw;
    return std::nullopt;
  }
}

/// Returns once a listing has shown the claim, and no rival beside it.
void stake(const Bucket& bucket, const fs::path& claim, const std::string& text,
           const std::function<bool(const fs::path&)>& is_rival) {
  constexpr double patience_seconds = 3;
  bool is_staked = false;
  const auto find_rival = [&] {
    fs::path rival;
    for (const auto& object : bucket.list(claim.parent_path())) {
      if (object.address == claim) {
        is_staked = true;
      } else if (rival.empty() && is_rival(object.address)) {
        rival = object.address;
      }
    }
    return rival;
  };
  fs::path rival = find_rival();
  const bool is_old = is_staked;
  if (rival.empty() && !is_old) {
    put_text(bucket, claim, text);
    rival = find_rival();
    if (!is_staked) fail_at(claim, ErrorKind::io, "the server does not list what was just written");
  }
  // Of two new claims that see each other, that with the later name gives way. An old one never
  // does, since writes may have been made under it.
  for (const Stopwatch waited; is_staked && !rival.empty() && (is_old || claim < rival) &&
                               waited.seconds() < patience_seconds;
       rival = find_rival()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  if (rival.empty()) return;
  if (is_staked && !is_old) tidy_away(bucket, claim);
  fail_at(rival, ErrorKind::busy, "another job has written it; use another prefix");
}

}  // namespace

bool checks_conditions(const Bucket& bucket, const std::string& address) {
  const auto is_refused = [&](const std::string& etag) {
    try {
      bucket.put(address, random_id(), etag);
      return false;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::busy) throw;
      return true;
    }
  };
  // Either answer to a write that should pass will do, since a lost answer makes it a second write.
  (void)is_refused({});
  bool checks = is_refused({});
  if (checks) {
    const auto object = bucket.head(address);
    if (!object) fail_at(address, ErrorKind::io, "the server lacks what was just written");
    (void)is_refused(object->etag);
    checks = is_refused(object->etag);
  }
  tidy_away(bucket, address);
  return checks;
}

fs::path claims_of(const RunPaths& run) { return run.root() / "claims"; }

bool is_folder_claim(const fs::path& address) {
  return address.filename().native().starts_with(folder_claim_start) &&
         is_id(address.extension().string().erase(0, 1));
}

void with_folder_claimed(const Bucket& bucket, const fs::path& folder, const Located& version,
                         const std::function<void()>& write) {
  // A claim is removed after its manifest is written, and is listed before that. So a listing
  // that is not made at one moment still shows one of the two.
  const fs::path claim = folder / fmt::format("{}{}", folder_claim_start, version.manifest.id);
  stake(bucket, claim, version.manifest.run_id, [&](const fs::path& other) {
    return is_folder_claim(other) ||
           (other == folder / manifest_name && bucket.get(other) != version.text);
  });
  try {
    write();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::busy) tidy_away(bucket, claim);
    throw;
  }
  tidy_away(bucket, claim);
}

HistoryClaim::HistoryClaim(RemoteRun remote, const Catalog& local, const History& history,
                           const std::function<void(const fs::path&)>& put_stats)
    : remote_(std::move(remote)),
      address_(claims_of(remote_.paths) / fmt::format("{:015}.{:015}.{}.json", history.sequence,
                                                      history.highest, history.current_id)) {
  const Bucket& bucket = *remote_.bucket;
  put_stats(stats_of_claim(address_));
  std::set<fs::path> earlier;
  try {
    stake(bucket, address_, history_text(history), [&](const fs::path& other) {
      if (!is_history_claim(other) || earlier.contains(other)) return false;
      if (claim_is_ahead(run_claimed_by(remote_.paths, other), local).value_or(true)) return true;
      earlier.insert(other);
      return false;
    });
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::busy && !bucket.head(address_))
      tidy_away(bucket, stats_of_claim(address_));
    throw;
  }
}

std::optional<Catalog> HistoryClaim::settle(const Catalog& local) const {
  std::optional<Catalog> later;
  for (const auto& object : remote_.bucket->list(address_.parent_path())) {
    const fs::path other = object.address;
    if (other < address_ && (is_history_claim(other) || other == stats_of_claim(other))) {
      tidy_away(*remote_.bucket, other);
    } else if (other != address_ && is_history_claim(other)) {
      Catalog claimed = run_claimed_by(remote_.paths, other);
      if (claim_is_ahead(claimed, local).value_or(false)) later = std::move(claimed);
    }
  }
  return later;
}

RemoteRun as_claimed(RemoteRun remote) {
  const auto unwritten_claim = [bucket = remote.bucket, run = remote.paths]() -> fs::path {
    const auto objects = bucket->list(claims_of(run));
    for (const auto& object : objects | std::views::reverse) {
      if (!is_history_claim(object.address)) continue;
      const Catalog written(run);
      const auto is_further = claim_is_ahead(run_claimed_by(run, object.address), written);
      if (is_further && (*is_further || written.history_problem())) return object.address;
    }
    return {};
  };
  remote.paths = RunPaths(remote.paths.root(),
                          std::make_shared<ClaimedStorage>(remote.paths, unwritten_claim));
  return remote;
}

}  // namespace shardkeep
