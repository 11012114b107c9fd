#pragma once

#include "base/file_system.hpp"
#include "base/worker.hpp"
#include "job/context.hpp"
#include "plot/plot.hpp"
#include "store/s3/mirror.hpp"
#include "store/tier.hpp"

namespace shardkeep {

/// The run that a job has locked: its folder, its buckets and its plots. The I/O thread has it
/// during a background save, and otherwise the caller's.
class OpenRun {
 public:
  /// Collective.
  OpenRun(Context& context, const fs::path& folder);

  /// Null but on rank 0.
  [[nodiscard]] RunWriter* writer() const { return writer_.get(); }
  /// The folder, and then `Options::load_from` if there is one.
  [[nodiscard]] const std::vector<std::shared_ptr<Tier>>& tiers() const { return tiers_; }
  [[nodiscard]] const FileSystemProfile& profile() const { return profile_; }
  [[nodiscard]] bool had_saved() const { return had_saved_; }

  /// Collective. Null if the run has never saved.
  [[nodiscard]] std::shared_ptr<BlockSource> current_version(Comm& comm) const;

  /// Collective. Removes the versions that retention no longer keeps. The ranks first verify what
  /// the rest would all depend on, and fail with nothing removed unless that is whole.
  void prune(Comm& comm);

  // These are for rank 0.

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
  std::vector<std::shared_ptr<Tier>> tiers_;
  FileSystemProfile profile_;
  bool had_saved_ = false;
  std::optional<Mirror> mirror_;

  // These are the plotter's.
  Curves curves_;
  AlignedStats plotted_;
  Worker plotter_;
};

}  // namespace shardkeep
