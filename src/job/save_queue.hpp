#pragma once

#include <atomic>

#include "engine/replica_check.hpp"
#include "engine/save_planner.hpp"
#include "job/save_path.hpp"

namespace shardkeep {

/// What a save needs of a state.
struct Walk {
  std::function<Walked()> declare;  ///< Gives this rank's declarations. It may throw.
  std::vector<LazyMember> lazy{};
};

[[nodiscard]] Walk walk_of(const State& state, int rank);

/// Starts saves, and owns those in flight and the error that no call has reported. At most a
/// version and one later local save are in flight. Only the caller's thread uses it.
class SaveQueue {
 public:
  using Saves = std::vector<std::shared_ptr<Save>>;

  /// Collective.
  SaveQueue(Context& context, OpenRun& run);
  SaveQueue(const SaveQueue&) = delete;
  SaveQueue& operator=(const SaveQueue&) = delete;
  ~SaveQueue() { end(); }

  /// Versions go to this tier too. No save may be in flight.
  void add_tier(Tier& tier) { folder_.tiers.insert(folder_.tiers.begin(), &tier); }
  void note_restore(const Restored& restored) { replicas_.trust(restored.loaded); }

  /// What the caller does in a save's first phase.
  struct Turns {
    std::function<void()> admit;  ///< It may refuse the save.
    std::function<void(Manifest&)>
        add_notes;  ///< It follows the walk, since it may wait for a device.
  };

  /// Collective. `task` has the step, what is due and the lazy components. The queue must be
  /// settled, or have a free slot for a local save. Any failure is the result's. `stats` go with
  /// the save.
  std::shared_ptr<Save> start(const Walk& walk, SaveTask task, bool background, UnsavedStats& stats,
                              const Turns& turns);
  /// Collective. Makes a version of tiles that have their plan, and throws what fails.
  Version commit(SaveTask task, LocalTiles tiles);

  /// The saves that have been started since the last `settle`, whether or not they are done.
  [[nodiscard]] const Saves& in_flight() const { return in_flight_; }
  /// The one of those that is to be a version, or null.
  [[nodiscard]] Save* version_in_flight() const;
  [[nodiscard]] bool is_idle() const;
  /// Whether only a version is in flight, which has one slot sealed and so leaves the other free.
  [[nodiscard]] bool has_free_slot() const;
  /// Waits for the saves in flight, keeps their error, and returns them.
  [[nodiscard]] Saves settle();

  [[nodiscard]] bool has_unreported_error() const;
  /// Throws the error that `settle` has kept, which all ranks have.
  void report_error();
  /// The program is being told of a later error, so that one no longer changes the exit code.
  void excuse_error();

  /// The last version that was committed, or 0, and how long the last without an error took.
  [[nodiscard]] Version committed() const { return committed_; }
  [[nodiscard]] double last_seconds() const { return last_seconds_; }

 private:
  /// Collective. Walks the state, and agrees on its plan.
  void plan(const Walk& walk, SaveTask& task, Save& save, const Turns& turns);
  /// Collective. Returns the room in a slot, if the save is staged there.
  [[nodiscard]] std::optional<StagingRoom> choose_route(SaveTask& task, bool background);
  void finish(Save& save, const std::function<void()>& work) noexcept;
  void end();

  Context& context_;
  OpenRun& run_;
  SavePlanner planner_;
  ReplicaCheck replicas_;
  StagingMemory memory_;
  bool told_of_threads_ = false;
  bool told_of_overlap_ = false;
  std::atomic<Version> committed_ = 0;  // The thread that runs a version sets these two.
  std::atomic<double> last_seconds_ = 0;
  Saves in_flight_;
  std::shared_ptr<Save> failed_;  // The last background save that had an error.
  Scratch slot_scratch_;
  Destination folder_;
  std::optional<Destination> slots_;
  BeforeFinalize before_finalize_{[this] { end(); }};
};

/// For `Comm::agree`.
[[nodiscard]] std::string step_fingerprint(std::int64_t step, std::optional<std::int64_t> epoch);

}  // namespace shardkeep
