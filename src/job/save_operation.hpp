#pragma once

#include <condition_variable>
#include <mutex>

#include "catalog/manifest.hpp"
#include "engine/save_plan.hpp"
#include "job/stall_meter.hpp"
#include "state/capture.hpp"

namespace shardkeep {

/// One save, as it was at the call.
struct SaveOrder {
  Manifest manifest;  ///< What is known before a byte is written.
  HeldComponents lazy{};
  std::set<std::string> unchanged{};  ///< The lazy components that the parent holds.
  std::shared_ptr<const SavePlan> plan{};
  LocalTiles tiles{};
  std::vector<DeclaredValue> values{};
  std::vector<Revision> revisions{};

  bool is_version = true;       ///< Or else it is only a local save.
  bool in_slot = false;         ///< It is a local save first.
  bool beside_version = false;  ///< The save before is sealed, and is becoming a version.
  double waited_seconds = 0;    ///< Since the last version was started.
  std::string later_stats{};    ///< With `beside_version`, the lines since that started.
  /// The caller waits until the files are laid out, since it may use an HDF5 that has no lock.
  bool holds_caller = false;
  LocalTiles live_tiles{};  ///< Once a slot stands in for them. The caller's thread lets them go.
};

/// One save from capture to verdict. Everyone who waits for it gets its one result, which is the
/// same on all ranks. Nothing here is collective.
class SaveOperation {
 public:
  explicit SaveOperation(SaveOrder order)
      : order_(std::move(order)),
        snapshot_(order_.manifest.snapshot),
        is_version_(order_.is_version) {}

  /// It belongs to whoever is running the save.
  [[nodiscard]] SaveOrder& order() { return order_; }
  [[nodiscard]] const std::string& snapshot() const { return snapshot_; }
  [[nodiscard]] bool is_version() const { return is_version_; }
  [[nodiscard]] bool in_background() const { return in_background_; }
  [[nodiscard]] bool holds_caller() const { return order_.holds_caller; }
  [[nodiscard]] StallMeter& stall() { return stall_; }
  /// From the call until now.
  [[nodiscard]] SaveCost cost();

  // These are for the caller's thread.

  /// Makes it a background save, and copies the state, or with `overlap` only what can
  /// change unnoticed. What `get_staging` throws becomes the save's error.
  void capture(const std::function<std::pair<const Capture*, std::span<std::byte>>()>& get_staging,
               bool overlap);
  /// False if bytes that can change unnoticed may be read from the live tensors.
  [[nodiscard]] bool may_run_beside_training() const;
  /// Returns once the live tensors are no longer read.
  void wait_for_capture();
  /// The same, and checks that they have not changed.
  void fence();
  /// Fails a save that still awaits its fence, since the tensors may have changed.
  void miss_fence();
  [[nodiscard]] bool awaits_fence();
  /// Returns once the save makes no more calls of HDF5.
  void wait_for_release();

  /// Fences, waits for the verdict, and lets go of the state.
  void wait();
  /// Nothing if it was never waited for.
  [[nodiscard]] std::optional<double> waited_seconds() const { return waited_seconds_; }
  [[nodiscard]] bool is_done();
  /// Whether it is a whole local save by now.
  [[nodiscard]] bool is_sealed();
  /// 0 unless it is committed.
  [[nodiscard]] Version version();
  /// An error may follow a commit.
  [[nodiscard]] std::optional<Error> error();
  /// Whether there is an error that no call has thrown yet.
  [[nodiscard]] bool has_unreported_error();
  /// Throws it, if there is one.
  void report_error();
  /// The error no longer changes the exit code, since the program is being told of another.
  void excuse_error();

  // These are for the thread that runs the save.

  void finish_capture();
  void note_rounds_done(int rounds);
  /// Waits for the fence, and throws if the tensors have changed before it.
  void require_fence();
  void release_caller();
  void note_sealed();
  void note_written(std::int64_t bytes);
  void note_commit(Version version);
  /// A background save's error counts against the exit code until it is reported.
  void end(std::optional<Error> error, bool is_root);

 private:
  void give_fence(std::optional<Error> objection);

  SaveOrder order_;
  std::string snapshot_;
  bool is_version_;
  Stopwatch since_call_;
  StallMeter stall_;
  bool in_background_ = false;
  bool overlap_ = false;
  std::optional<double> waited_seconds_;
  const Capture* capture_ = nullptr;
  std::span<std::byte> staging_;
  FirstError capture_errors_;
  std::vector<std::shared_ptr<void>> memory_locks_;  // The caller's thread's.

  std::mutex mutex_;  // Guards what follows.
  std::condition_variable changed_;
  bool needs_tensors_ = true;
  bool awaits_fence_ = false;
  std::optional<Error> objection_;
  bool released_ = false;
  bool sealed_ = false;
  bool done_ = false;
  std::int64_t written_bytes_ = 0;
  Version version_ = 0;
  std::optional<Error> error_;
  bool reported_ = false;
  std::uint64_t unseen_number_ = 0;
};

}  // namespace shardkeep
