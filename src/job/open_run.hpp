#pragma once

#include "base/worker.hpp"
#include "job/context.hpp"
#include "job/fallback.hpp"
#include "plot/plot.hpp"
#include "state/walker.hpp"
#include "store/s3/bucket_tier.hpp"
#include "store/s3/mirror.hpp"

namespace shardkeep {

/// The run that a job has locked: its tiers, its mirror and its plots. The I/O thread has it
/// during a background save, and otherwise the caller's.
class OpenRun {
 public:
  /// Collective.
  OpenRun(Context& context, const fs::path& folder);

  /// Null but on rank 0.
  [[nodiscard]] RunWriter* writer() const { return writer_.get(); }
  [[nodiscard]] RunFolder& folder() { return *folder_; }
  /// Null without `Options::local`.
  [[nodiscard]] LocalTier* local() { return local_ ? &*local_ : nullptr; }
  /// A restore looks for versions there too.
  void add_tier(std::shared_ptr<Tier> tier) { copies_.push_back(std::move(tier)); }
  /// For the run's versions.
  [[nodiscard]] Search search() const {
    return {.folder = folder_, .copies = copies_, .needs_one_place = options_.carry_components};
  }
  [[nodiscard]] bool had_saved() const { return had_saved_; }

  /// Collective. Removes the versions that retention no longer keeps. The ranks first verify what
  /// the rest would all depend on, and fail with nothing removed unless that is whole.
  void prune(Comm& comm);

  // These are for rank 0.

  /// Notes what a save, which has these values, descends from.
  void stamp(Manifest& manifest, const std::vector<DeclaredValue>& values);
  /// The next saves descend from the same pretrained model as what was found.
  void start_from(const Found& found);
  /// The run has changed. The plots and the mirror follow it, off this thread.
  void announce();
  void mirror_run();
  void snapshot(const std::string& name);
  void switch_to(const std::string& selector);
  void wait_for_plots() { plotter_.wait_until_idle(); }
  /// `committed` is the last version that this job has committed, or 0.
  void wait_for_mirror(Version committed);
  [[nodiscard]] Mirrored mirrored() { return mirror_ ? mirror_->status() : Mirrored(); }
  /// Gives up the lock. Nothing may be used after that.
  void release() { writer_.reset(); }

 private:
  /// Fetches what a selector names if only a bucket has it, and returns its selector in the folder.
  [[nodiscard]] std::string bring_here(const std::string& selector);
  void draw_plots(const Catalog& run);

  const Options& options_;
  Log log_;
  std::unique_ptr<RunWriter> writer_;
  std::shared_ptr<BucketTier> load_from_;
  std::shared_ptr<RunFolder> folder_;
  std::vector<std::shared_ptr<Tier>> copies_;
  std::optional<LocalTier> local_;
  bool had_saved_ = false;
  std::optional<Mirror> mirror_;

  // These are the plotter's.
  Curves curves_;
  AlignedStats plotted_;
  Worker plotter_;
};

}  // namespace shardkeep
