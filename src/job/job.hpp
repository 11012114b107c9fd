#pragma once

#include <memory>
#include <optional>

#include "job/background.hpp"
#include "job/triggers.hpp"

namespace shardkeep {

/// What is behind a Checkpointer, whose header describes the calls.
class Job {
 public:
  /// What a save needs of a state.
  struct Walk {
    std::function<Walked()> declare;  ///< Gives this rank's declarations. It may throw.
    std::vector<LazyMember> lazy{};
  };

  Job(MPI_Comm comm, const fs::path& run, Options options);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  std::optional<Restored> restore(const State& state, const Resume& resume);
  Stepped step(const State& state, std::int64_t step, const Json& metrics, const Notes& notes);
  Version save(const Walk& walk, std::int64_t step, const Json& metrics, const Notes& notes);
  void save_async(const State& state, std::int64_t step, const Json& metrics, const Notes& notes);
  void fence() { background_->fence(); }
  std::optional<Version> wait();
  void finish(const State& state);
  void snapshot(const std::string& name);
  void switch_to(const std::string& selector);
  std::optional<VersionInfo> info();
  Mirrored mirrored();
  void close();
  void log(std::int64_t step, const Json& stats);
  void request_save() { triggers_->request(Triggers::save); }
  void request_stop() { triggers_->request(Triggers::stop(StopCause::request)); }

  /// Local. Whether `shardkeep save-now` has asked, for a caller that has no steps.
  [[nodiscard]] bool save_is_requested() {
    return triggers_->take_request(writer_.get(), Request::save);
  }

  [[nodiscard]] bool has_checkpoint() const { return has_checkpoint_; }
  [[nodiscard]] Walk walk_of(const State& state) const;
  [[nodiscard]] Comm& comm() { return comm_; }
  [[nodiscard]] const Log& logger() const { return log_; }
  /// The step of the version that was last restored or saved, or 0.
  [[nodiscard]] std::int64_t saved_step() const { return saved_step_; }

 private:
  /// A step of the training loop, and what goes with a save of it.
  struct Point {
    std::int64_t step = 0;
    Json metrics{};
    Notes notes{};

    bool saved = false;
  };

  void check_options() const;
  void require_right_to_save() const;
  void arrive(std::int64_t step, const Json& metrics, const Notes& notes);
  [[nodiscard]] SaveOrder prepare(const Walk& walk);
  [[nodiscard]] Json attributes() const;
  enum class Mode { blocking, background };
  void save_step(const Walk& walk, Mode mode, std::int64_t step, const Json& metrics,
                 const Notes& notes);
  void save_point(const Walk& walk, Mode mode);
  /// Collective. Null if the run has never saved.
  [[nodiscard]] std::shared_ptr<FolderSource> current_version();
  /// Saves the step, and gives the cause.
  [[nodiscard]] Stepped stop(const State& state);
  /// Waits for the save in flight, and keeps its error for `raise_background`.
  void settle();
  /// Settles, and throws the error of a background save, which all ranks have.
  void raise_background();
  /// Throws, on all ranks, an error that one rank has had to keep to itself.
  void raise_deferred(std::string_view phase, std::string_view fingerprint = {});
  /// Ends a save on this thread, however it went.
  void note_outcome(bool failed);
  /// Collective. Stores what was logged since the last save, if that was of the last step.
  void flush_stats();
  /// Collective.
  void wait_for_mirror();
  /// On rank 0. Fetches what a selector names if only the bucket has it, and returns its selector
  /// in the folder.
  [[nodiscard]] std::string bring_here(const std::string& selector);
  void tell_failure(const Error& error) const;

  Options options_;
  Comm comm_;
  Log log_;
  Scratch scratch_;
  SavePlanner planner_;
  std::weak_ptr<const SavePlan> checked_plan_;
  Cadence cadence_;
  Pace pace_;
  StepConsensus consensus_;
  BatchJob batch_job_;
  std::optional<Triggers> triggers_;
  std::unique_ptr<RunWriter> writer_;
  std::optional<RemoteRun> load_from_;
  std::optional<Mirror> mirror_;
  std::optional<Saver> saver_;
  std::optional<BackgroundSaves> background_;

  Version committed_ = 0;
  bool threads_ = false;
  bool told_of_threads_ = false;
  bool has_checkpoint_ = false;
  bool may_save_ = false;  // The state is that of this run: it was restored, or there was none.
  StepConsensus::Flags stopping_ = 0;
  bool save_due_ = false;
  std::int64_t saved_step_ = 0;
  std::optional<Point> point_;
  std::string snapshot_due_;
  std::string snapshot_in_flight_;
  UnsavedStats stats_;
  std::vector<LazyMember> lazy_;  // Of the state that was last restored or saved.
  FirstError deferred_;
  std::optional<Error> background_error_;
};

}  // namespace shardkeep
