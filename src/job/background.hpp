#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "job/handover.hpp"
#include "job/saver.hpp"
#include "state/capture.hpp"

namespace shardkeep {

/// Runs one save at a time on the I/O thread. Only the caller's thread calls this.
class BackgroundSaves {
 public:
  /// `on_failure` is called on the I/O thread.
  BackgroundSaves(Saver& saver, Background options, int rank,
                  std::function<void(const Error&)> on_failure);
  BackgroundSaves(const BackgroundSaves&) = delete;
  BackgroundSaves& operator=(const BackgroundSaves&) = delete;
  ~BackgroundSaves();

  /// Captures the state, or with `overlap` only its buffers, and hands the save over. Every rank
  /// must call it, and it does not wait for them. A failure here becomes that of the save.
  void start(SaveOrder order);

  /// Local. Returns once the live tensors may change.
  void fence();
  /// Local. Fails a save that still awaits its fence, since the tensors may have changed.
  void miss_fence();

  /// Local.
  [[nodiscard]] bool is_saving() const { return saving_; }
  /// Local. Whether the save has ended in an error, which it then does on all ranks.
  [[nodiscard]] bool has_failed() const { return failed_; }
  /// Fences, and waits for the save to end. Returns its error, once.
  [[nodiscard]] std::optional<Error> settle();

 private:
  void run() noexcept;

  Saver& saver_;
  Background options_;
  int rank_;
  std::function<void(const Error&)> on_failure_;

  std::shared_ptr<const SavePlan> captured_plan_;
  std::optional<Capture> capture_;
  Buffer staging_;

  std::optional<SaveOrder> order_;
  std::optional<Handover> handover_;
  bool awaits_fence_ = false;
  FirstError capture_errors_;
  std::optional<Error> error_;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> saving_ = false;
  Worker worker_;
  BeforeFinalize before_finalize_;
};

}  // namespace shardkeep
