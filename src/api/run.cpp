#include <shardkeep/run.hpp>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "catalog/requests.hpp"
#include "catalog/retention.hpp"
#include "catalog/run_writer.hpp"
#include "catalog/sharers.hpp"
#include "catalog/snapshots.hpp"
#include "store/diff.hpp"
#include "store/folder/verify.hpp"
#include "store/s3/pull.hpp"
#include "store/s3/push.hpp"

namespace shardkeep {
namespace {

/// Long enough for another short command to end, and no wait for a training job.
LockRequest brief_wait() { return {.wait_seconds = 1}; }

std::shared_ptr<FolderSource> source_of(const fs::path& run, const S3& s3,
                                        const std::string& selector) {
  return std::make_shared<FolderSource>(require(paths_of_run(run, s3), selector));
}

}  // namespace

Run::Run(std::filesystem::path folder, Logging log, S3 s3)
    : folder_(at_site({}, [&] { return anchored(std::move(folder)); })),
      log_(log),
      s3_(std::move(s3)) {}

std::vector<Listing> Run::list() const {
  return at_site({}, [&] {
    const Catalog catalog(paths_of_run(folder_, s3_));
    if (const auto& problem = catalog.history_problem()) {
      if (!catalog.has_saved()) throw Error(*problem);
      Log(log_).warning("{}; the next writer will rebuild it", problem->what());
    }
    const auto summaries = catalog.list();
    return std::vector<Listing>(summaries.begin(), summaries.end());
  });
}

VersionInfo Run::info(const std::string& selector) const {
  return at_site({}, [&] {
    return static_cast<VersionInfo&&>(require(paths_of_run(folder_, s3_), selector).manifest);
  });
}

std::vector<Sharer> Run::sharers(const std::string& selector) const {
  return at_site({}, [&] {
    const RunPaths paths = paths_of_run(folder_, s3_);
    return sharers_of(require(paths, selector), Catalog(paths));
  });
}

Contents Run::open(const std::string& selector) const {
  return at_site({}, [&] { return Contents(source_of(folder_, s3_, selector)); });
}

Verification Run::verify(const std::string& selector, const Progress& progress) const {
  return at_site({}, [&] {
    std::vector<Damage> damage;
    auto located = locate_to_verify(paths_of_run(folder_, s3_), selector, damage);
    if (!located) return verification_of({}, std::move(damage));
    FolderSource source(std::move(*located));
    std::ranges::move(find_damage(source, {}, progress), std::back_inserter(damage));
    return verification_of(source.info(), std::move(damage));
  });
}

std::vector<Difference> Run::diff(const std::string& selector, const Address& other,
                                  const Progress& progress) const {
  return at_site({}, [&] {
    const auto first = source_of(folder_, s3_, selector);
    return differences(first, source_of(other.run, s3_, other.selector), progress);
  });
}

std::vector<Json> Run::stats(const std::string& selector) const {
  return at_site({}, [&] {
    const Located version = require(paths_of_run(folder_, s3_), selector);
    const Log log(log_);
    return parse_stats(stats_up_to(stats_home(version), version.manifest.version,
                                   version.manifest.abandoned, version.manifest.stats, &log));
  });
}

std::vector<Version> Run::prunable(const Keep& keep) const {
  check_keep(keep);
  // While the current version is damaged, the older ones may be all that is left.
  (void)info();
  return at_site({}, [&] {
    const Catalog catalog(paths_of_run(folder_, s3_));
    auto versions = catalog.list();
    std::erase_if(versions, [](const Listing& listing) { return !listing.snapshot.empty(); });
    return catalog.is_single_version() ? std::vector<Version>()
                                       : expired(versions, keep, wall_seconds());
  });
}

bool Run::request_save(std::chrono::duration<double> wait) const {
  return at_site({}, [&] { return send_request(RunPaths(folder_), Request::save, wait.count()); });
}

bool Run::request_stop(std::chrono::duration<double> wait) const {
  return at_site({}, [&] { return send_request(RunPaths(folder_), Request::stop, wait.count()); });
}

Version Run::push(const std::string& address, bool all, const Progress& progress) const {
  return at_site({}, [&] {
    const RemoteRun remote(address, s3_);
    const auto carry = [&](const UploadBatch& batch) {
      std::mutex mutex;
      std::int64_t done = 0;
      std::int64_t total = 0;
      for (const auto& part : batch.parts) total += part.bytes.size();
      return upload_batch(*remote.bucket, batch, {}, [&](std::int64_t bytes) {
        const std::scoped_lock lock(mutex);
        if (progress) progress(done += bytes, total);
      });
    };
    const Catalog local(folder_);
    local.require_run();
    (void)local.locate({});
    Pusher pusher(remote, carry, SaveTo().part_bytes, random_id(), Log(log_));
    if (has_no_writer(local.paths())) pusher.sweep_next();
    if (!pusher.push(local, all)) {
      fail_at(folder_, ErrorKind::io, "version {} was pruned just now; push again",
              local.history().current);
    }
    return local.history().current;
  });
}

Version Run::pull(const std::string& address, bool all, const Progress& progress) {
  return at_site({}, [&] {
    const RemoteRun remote(address, s3_);
    Catalog(remote.paths).require_run();
    (void)require(remote.paths);  // Looking first keeps a folder from being created for nothing.
    RunWriter writer(folder_, brief_wait(), Log(log_));
    pull_run(remote, writer, all, progress);
    return writer.history().current;
  });
}

std::vector<Version> Run::prune(const Keep& keep) {
  (void)prunable(keep);
  return at_site({}, [&] {
    RunWriter writer(folder_, brief_wait(), Log(log_));
    auto removed = verify_and_prune(writer.pruner(), keep);
    if (const auto& failure = writer.pruner().failure()) throw Error(*failure);
    return removed;
  });
}

Version Run::snapshot(const std::string& name, const std::string& selector) {
  check_snapshot_name(name);
  (void)info(selector);
  return at_site(
      {}, [&] { return RunWriter(folder_, brief_wait(), Log(log_)).snapshot(selector, name); });
}

Version Run::switch_to(const std::string& selector) {
  return at_site({}, [&] {
    // Looking first keeps a mistyped folder from being created.
    (void)require(paths_of_run(folder_, s3_), selector);
    return RunWriter(folder_, brief_wait(), Log(log_)).switch_to(selector);
  });
}

}  // namespace shardkeep
