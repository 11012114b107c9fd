// From the program's tensors to bytes that a save may read at any time.
#pragma once

#include <mutex>

#include "base/steady_condition.hpp"
#include "base/write_watch.hpp"
#include "engine/capture.hpp"
#include "state/walker.hpp"

namespace shardkeep {

/// The memory that a job's saves are copied into. It and the layout of a copy are reused from one
/// save to the next. A result is good until the next call.
class StagingMemory {
 public:
  struct Place {
    const Capture* capture = nullptr;
    std::span<std::byte> memory{};
    Registration* registration = nullptr;
  };

  /// In a tier's `room` if there is one, and otherwise in at most `cap_bytes` of its own.
  [[nodiscard]] Place place(const std::shared_ptr<const SavePlan>& plan,
                            const std::optional<StagingRoom>& room,
                            const std::set<std::string>& lazy, int rank, std::int64_t cap_bytes);
  /// Replaces all pieces by copies, for a rank that cannot wait for a plan.
  void copy_all(std::vector<Declared>& tensors);

 private:
  [[nodiscard]] std::span<std::byte> own_memory(std::int64_t bytes, std::int64_t cap_bytes);

  Buffer own_;
  Registration registration_;
  std::pair<std::shared_ptr<const SavePlan>, bool> planned_;  // And whether for a room.
  std::optional<Capture> capture_;
};

/// One save's tiles, their copy, and its fence. Nothing here is collective. Without `capture` the
/// save reads the live tensors, and must run on the caller's thread.
class Staging {
 public:
  // These are for the caller's thread, which alone may let go of the program's tensors.

  void hold(LocalTiles tiles, std::vector<Revision> revisions);
  /// Notes whose memory an overlapped capture has to watch.
  void watch(const std::vector<Declared>& tensors);
  /// Copies the tiles, or with `overlap` only what could change unnoticed. A failure, also of
  /// `find_place`, comes out of `finish_capture`.
  void capture(const std::function<StagingMemory::Place()>& find_place, bool overlap);
  /// Returns once the training may go on. Without `overlap`, that is the fence.
  void wait_for_training();
  /// Waits until the host no longer reads the live tensors, checks that they have not changed, and
  /// lets go of them. What a device is still copying holds up only its current stream.
  void fence();
  /// The training has moved on. That fails a save which needs a fence and has had none. It lets go
  /// of the tensors that devices have copied since the fence.
  void note_next_step();
  /// Follows the fence. A device that has failed so fails the save at once.
  void wait_for_devices();
  /// Whether host tensors were copied at the call, since their memory cannot be watched.
  [[nodiscard]] bool has_missed_overlap() const { return has_missed_overlap_; }
  /// Fails a save that still awaits its fence, since the tensors may have changed.
  void miss_fence();
  [[nodiscard]] bool awaits_fence();
  /// The save has ended.
  void clear();

  // These are for the thread that runs the save.

  [[nodiscard]] const LocalTiles& tiles() const { return tiles_; }
  [[nodiscard]] bool is_captured() const { return is_captured_; }
  /// A device gets so long for its copies, and for the work that is queued before them.
  void finish_capture(double timeout_seconds);
  /// So many rounds no longer need their tiles.
  void note_rounds_done(int rounds);
  /// Waits for the fence, and throws if the tensors have changed before it.
  void require_fence();

 private:
  void start_devices();
  void await_landing(double timeout_seconds);
  void wait_until_copied();
  void let_go();
  void end_watch();
  void give_fence(std::optional<Error> objection);

  LocalTiles tiles_;
  std::vector<Revision> revisions_;
  std::vector<std::shared_ptr<void>> memory_locks_;
  bool has_let_go_ = false;
  bool has_missed_overlap_ = false;
  // These are set before the save runs.
  bool is_captured_ = false;
  bool overlap_ = false;
  bool copies_later_ = false;
  bool needs_fence_ = true;  // What devices have copied is proven by its contents.
  StagingMemory::Place place_;
  std::unique_ptr<DeviceCapture> devices_;  // If their copies outlast the call.
  int live_rounds_ = 0;
  bool reads_unwatched_ = false;  // From the live tensors, where they could change unnoticed.
  std::vector<int> lazy_tensors_;
  FirstError failure_;
  std::vector<TensorKey> watched_keys_;
  std::vector<WriteWatch::Memory> watched_memory_;
  // The thread that runs the save has these from then on.
  std::unique_ptr<WriteWatch> watch_;
  std::optional<std::size_t> written_;

  std::mutex mutex_;  // Guards what follows.
  SteadyCondition changed_;
  bool reads_tensors_ = false;
  bool awaits_fence_ = false;
  std::optional<Error> objection_;
};

}  // namespace shardkeep
