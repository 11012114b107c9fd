#pragma once

#include <optional>
#include <set>
#include <vector>

#include "base/standstill.hpp"
#include "catalog/catalog.hpp"
#include "catalog/lock/lock.hpp"
#include "catalog/model_files.hpp"
#include "catalog/pruner.hpp"
#include "catalog/stats_file.hpp"

namespace shardkeep {

/// Changes a run folder, under its lock. In a job only rank 0 has one.
class RunWriter {
 public:
  /// Creates the folder if need be, locks it, clears leftovers and repairs the derived files.
  RunWriter(const fs::path& run, const LockRequest& request, const Log& log);

  [[nodiscard]] const Catalog& catalog() const { return catalog_; }
  [[nodiscard]] const History& history() const { return catalog_.history_; }
  [[nodiscard]] const RunPaths& paths() const { return catalog_.paths_; }
  [[nodiscard]] const WriterLock& lock() const { return lock_; }

  /// The lines that go with the next commit.
  [[nodiscard]] UnsavedStats& stats() { return stats_; }

  /// The next saves descend from the same pretrained model as what a restore has `loaded`, if any.
  void start_from(const Provenance& loaded) { model_folder_ = loaded.model_folder; }
  [[nodiscard]] KeptModelFiles& model_files() { return model_files_; }
  /// Gives the manifest of a version or a local save the model folder that it inherits. An import
  /// inherits none, and a manifest that has one keeps it.
  void stamp(Manifest& manifest) const;

  /// Issues the next number and creates its `.partial` folder. Fills in the manifest's identity,
  /// but keeps an id that it has from a local save, and stamps it.
  void claim(Manifest& manifest);
  /// Removes the `.partial` folder of a save that failed. The next writer does what this cannot.
  void discard(Version version) noexcept;
  /// Makes a version current whose data files are durable. If it throws, the version may or may not
  /// be committed, and nothing is removed. It fills in the seal of the stats.
  void commit(Manifest& manifest);

  /// Adds the waiting lines of stats to the current version.
  void flush_stats();

  /// Makes what `selector` names current, and returns its number. The `damaged` ones are kept for
  /// inspection from then on.
  Version switch_to(const std::string& selector, const std::vector<PassedOver>& damaged = {});

  /// Keeps what `selector` names under a name, and returns its number.
  Version snapshot(const std::string& selector, const std::string& name);
  /// Makes the snapshots that committed versions call for. One that fails stays due.
  /// Returns whether any was due.
  bool make_due_snapshots();

  /// Takes note of another copy of the run: numbers go on above its own, and if it has come further
  /// its history and stats are ours. The folder changes only with the next commit or switch, or at
  /// `store_caught_up`, and until then may lack the current version.
  void catch_up(const Catalog& other);
  void store_caught_up();
  [[nodiscard]] bool is_caught_up() const { return caught_up_; }
  [[nodiscard]] bool holds_current() const {
    return fs::exists(paths().version(history().current));
  }

  /// Puts the data files of a version into a folder, and syncs them.
  using Fill = std::function<void(const fs::path& folder)>;
  /// Adds a version from another copy, in place of one that is damaged; or as a new snapshot.
  void install(const Located& version, const Fill& fill, const std::string& snapshot = {});
  /// Renames a version's folder, if there is one, so that it is kept and not used.
  void set_aside(Version version);

  [[nodiscard]] Pruner& pruner() { return pruner_; }

 private:
  RunWriter(const fs::path& run, const LockRequest& request, Log log, const StandstillNotice&);
  void recover();
  void store(const History& history);
  /// The history as this writer's next change starts it.
  [[nodiscard]] History next_history() const;
  void align_stats_file(const std::optional<StatsSeal>& of_manifest = {});
  /// Stores a history, whose seal takes in the waiting stats, which are appended as these `lines`.
  void store_with_stats(const History& next, std::string_view lines);
  /// Gives the versions up to `newest` the scores that these lines have for their steps.
  void attach_scores(std::string_view lines, Version newest);
  /// Links a snapshot back under `versions`, if its version is gone or damaged.
  void reinstate(const Located& snapshot, bool damaged);
  /// Brings the stats, `latest` and `config.json` into line. A failure is only a warning.
  void follow_history(const Manifest* current, bool expects_agreement);

  Log log_;
  WriterLock lock_;
  Catalog catalog_;
  Pruner pruner_;
  Version issued_ = 0;
  UnsavedStats stats_;
  StatsFile stats_file_;
  std::string model_folder_;
  KeptModelFiles model_files_;

  bool caught_up_ = false;  // The history is another copy's, and is not stored yet.
  std::set<Version> snapshots_due_;
};

}  // namespace shardkeep
