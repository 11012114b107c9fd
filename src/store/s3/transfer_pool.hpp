#pragma once

#include <atomic>

#include "comm/comm.hpp"
#include "store/s3/upload_batch.hpp"

namespace shardkeep {

/// The mirror threads of all ranks. Rank 0's gives the orders. They wait for a server that may take
/// any time, so they use messages that can be given up, and never a collective call.
class TransferPool {
 public:
  /// Collective. Without `threads` rank 0 works alone, and makes no MPI call.
  /// A rank that has got further tells rank 0 so every `report_seconds`.
  TransferPool(MPI_Comm comm, const Bucket& bucket, bool threads, double timeout_seconds,
               double report_seconds);
  TransferPool(const TransferPool&) = delete;
  TransferPool& operator=(const TransferPool&) = delete;
  ~TransferPool();

  /// On rank 0.
  [[nodiscard]] Receipts run(const UploadBatch& batch);
  void dismiss();
  /// On the other ranks. Returns once they are dismissed.
  void serve();
  /// For work that a rank does besides its requests.
  void note_progress() { ++steps_; }

  // These are for the caller's thread.

  /// On rank 0, a count that rises whenever any rank gets further.
  [[nodiscard]] std::int64_t progress() const { return steps_ + bucket_.traffic(); }
  /// Rank 0 says that the work is not over yet, which starts the others' wait anew.
  void hold_on() { tell_all("+"); }
  /// Rank 0 says that the work is over, and the others wait up to `seconds` for that.
  void call_off(double seconds);
  /// Waiting for other ranks ends after this long.
  void give_up_in(double seconds) { deadline_ = since_start_.seconds() + seconds; }

 private:
  /// The bytes of `literal` must last for ever.
  void tell_all(std::string_view literal);
  void send(int rank, std::string bytes);
  [[nodiscard]] std::string receive(int rank);
  void pause(const Stopwatch& waited);

  Comm comm_;
  const Bucket& bucket_;
  int size_;
  double report_seconds_;
  std::atomic<std::int64_t> steps_ = 0;
  Stopwatch since_start_;
  std::atomic<double> deadline_ = std::numeric_limits<double>::infinity();
  std::atomic<bool> gave_up_ = false;
  bool called_off_ = false;
  std::shared_ptr<std::string> outgoing_ = std::make_shared<std::string>();
};

}  // namespace shardkeep
