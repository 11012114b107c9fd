#pragma once

#include "engine/replica_check.hpp"
#include "job/committer.hpp"

namespace shardkeep {

/// What a save needs of a state.
struct Walk {
  std::function<Walked()> declare;  ///< Gives this rank's declarations. It may throw.
  std::vector<LazyMember> lazy{};
};

[[nodiscard]] Walk walk_of(const State& state, int rank);

/// Turns a state into a SaveOperation, and runs that on the caller's thread or in the background: a
/// version on the I/O thread, and a local save on another. Only the caller's thread uses it.
class Saver {
 public:
  /// Collective.
  Saver(Context& context, OpenRun& run, LocalSaves& local);
  Saver(const Saver&) = delete;
  Saver& operator=(const Saver&) = delete;
  ~Saver();

  /// Collective. The saves before must have been waited for, but for the version that one is
  /// `beside`. Any failure is the result's. `stats` go with the save, and `admit` may refuse it.
  [[nodiscard]] std::shared_ptr<SaveOperation> start(const Walk& walk, SaveOrder order,
                                                     bool background, UnsavedStats& stats,
                                                     const std::function<void()>& admit);

  /// Collective. See `free_slots` in local_commit.hpp. No save may be in flight.
  void free_slots();

  void note_resume(const Restored& restored) { replicas_.trust(restored.loaded); }

  /// The last version that was started, or null.
  [[nodiscard]] const std::shared_ptr<SaveOperation>& last() const { return version_lane_.last; }
  [[nodiscard]] const Committer& committer() const { return committer_; }
  [[nodiscard]] LocalWriter& local() { return local_writer_; }

 private:
  struct Lane {
    std::shared_ptr<SaveOperation> last;
    Worker worker;
  };

  void prepare(const Walk& walk, SaveOrder& order, ReplicaCheck::Stall stall,
               const std::function<void()>& admit);
  [[nodiscard]] std::pair<const Capture*, std::span<std::byte>> capture_for(const SaveOrder& order);
  void run(SaveOperation& save, const std::function<void()>& work) noexcept;
  void end();
  void end(Lane& lane);

  Context& context_;
  OpenRun& run_;
  LocalSaves& local_saves_;
  LocalWriter local_writer_;
  Committer committer_;
  SavePlanner planner_;
  ReplicaCheck replicas_;
  std::shared_ptr<const SavePlan> captured_plan_;
  std::optional<Capture> capture_;
  Buffer staging_;
  bool told_of_threads_ = false;
  Lane version_lane_;
  Lane local_lane_{{}, Worker(Worker::Manner::prompt)};
  BeforeFinalize before_finalize_{[this] { end(); }};
};

/// For `Comm::agree`.
[[nodiscard]] std::string step_fingerprint(std::int64_t step, std::optional<std::int64_t> epoch);

}  // namespace shardkeep
