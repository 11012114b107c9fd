#pragma once

#include "comm/step_consensus.hpp"
#include "job/cost_summary.hpp"
#include "job/late_score.hpp"
#include "job/save_queue.hpp"
#include "job/triggers.hpp"

namespace shardkeep {

/// What decides when a step saves or stops.
struct StepRules {
  /// Collective. Options that are out of range are `misuse`.
  explicit StepRules(Context& context);

  StepConsensus consensus;
  std::optional<SaveSchedule> schedule;
  std::optional<Triggers> triggers;
};

/// Follows the training loop: which step it is at, whether that is saved, and which error is still
/// to be thrown. Calls that the Checkpointer has too are described there.
class StepLoop {
 public:
  /// Collective.
  StepLoop(Context& context, StepRules& rules, OpenRun& run);

  /// Gives a step's metrics and its extra with the numbers that are still on a device, and waits
  /// for those. It is called only once they are needed, and only on rank 0.
  using Unread = std::function<std::pair<Json, Json>()>;

  /// `state` is called only if the step saves. With `unread`, the metrics and the extra that are
  /// given here are only checked.
  Stepped step(const std::function<const State&()>& state, std::int64_t step, const Json& metrics,
               const Notes& notes, Unread unread = {});
  /// A save that is not in the `background` has ended, and its error is thrown.
  std::shared_ptr<Save> save(const Walk& walk, bool background, std::int64_t step,
                             const Json& metrics, const Notes& notes);
  void fence();
  void log(std::int64_t step, const Json& stats, Unread unread = {});
  /// Collective. Saves the last step if it is unsaved.
  void save_last_step(const State& state);
  /// Collective. Stores what was logged since the last save, if that was of the last step.
  void flush_stats();

  /// Collective. Frees the local tier if the run folder has all that this job has done. No save may
  /// be in flight.
  void free_slots_if_saved();

  /// Waits for the saves in flight, and keeps their error.
  void settle();
  /// Settles, and throws the error of a background save, which all ranks have.
  void raise_background();
  /// Keeps the exception being handled, which this rank alone has, for `raise_deferred`.
  void defer_current() { deferred_.keep_current(); }
  /// Throws, on all ranks, an error that one rank has had to keep to itself.
  void raise_deferred(std::string_view phase, std::string_view fingerprint = {});

  /// A restore is about to touch the state, which is nobody's until it has succeeded.
  void note_loading() { may_save_ = false; }
  void note_restore(const std::optional<Restored>& restored,
                    const std::optional<LocalTier::Unsaved>& unsaved);
  void note_switch();

  /// Of the state that was last restored or saved.
  std::vector<LazyMember> lazy;
  CostSummary costs;

  [[nodiscard]] SaveQueue& queue() { return queue_; }
  [[nodiscard]] bool has_checkpoint() const;
  /// The step of the version that was last restored or saved, or 0.
  [[nodiscard]] std::int64_t saved_step() const { return saved_step_; }

 private:
  /// A step of the training loop, and what goes with a save of it.
  struct Point {
    std::int64_t step = 0;
    Json metrics{};
    Notes notes{};
    bool saved = false;
    std::uint64_t number = 0;  // A step's number may come again, and this does not.
  };

  /// What a call of `step`, `save` or `log` was given.
  struct Line {
    std::int64_t step = 0;
    std::optional<std::int64_t> epoch{};
    std::uint64_t point = 0;  // 0 for `log`.
    Unread unread{};
  };

  enum class Cause { call, schedule };

  [[nodiscard]] bool has_right_to_save() const;
  void require_right_to_save() const;
  void enter_step(std::int64_t step, const Json& metrics, const Notes& notes, Unread unread = {});
  /// For rank 0. Lines keep their order, so one that is unread holds up all later ones.
  void add_line(Line line, const Json& metrics, const Json& extra);
  void take_line(const Line& line, const Json& metrics, const Json& extra, Point& earlier);
  void read_lines();
  void drop_lines();
  /// Starts a save of the step that was last entered.
  std::shared_ptr<Save> start(const Walk& walk, HeldComponents held, VersionDue due,
                              bool background);
  std::shared_ptr<Save> save_version(const Walk& walk, HeldComponents held, bool background,
                                     Cause cause);
  void save_state(const State& state, bool background, Cause cause);
  [[nodiscard]] Stepped save_locally(const std::function<const State&()>& state);
  [[nodiscard]] Stepped stop(const State& state);

  Context& context_;
  StepConsensus& consensus_;
  SaveSchedule& schedule_;
  Triggers& triggers_;
  OpenRun& run_;
  Pace pace_;
  SaveQueue queue_;
  bool has_checkpoint_;
  bool may_save_;  // The state is that of this run: it was restored, or there was none.
  bool told_of_skipping_ = false;
  std::int64_t saved_step_ = 0;
  std::optional<Point> point_;
  std::uint64_t points_ = 0;
  std::vector<Line> unread_;
  UnsavedStats stats_;
  LateScore late_score_;
  FirstError deferred_;
};

}  // namespace shardkeep
