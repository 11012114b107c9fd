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
  TransferPool(MPI_Comm comm, const Bucket& bucket, bool threads, double timeout_seconds);
  TransferPool(const TransferPool&) = delete;
  TransferPool& operator=(const TransferPool&) = delete;
  ~TransferPool();

  /// On rank 0.
  [[nodiscard]] Receipts run(const UploadBatch& batch);
  void dismiss();
  /// On the other ranks. Returns once they are dismissed.
  void serve();

  // These are for the caller's thread.

  /// Rank 0 says that the work is over, and the others wait up to `seconds` for that.
  void call_off(double seconds);
  /// Waiting for other ranks ends after this long.
  void give_up_in(double seconds) { deadline_ = wall_seconds() + seconds; }

 private:
  void send(int rank, std::string bytes);
  [[nodiscard]] std::string receive(int rank);
  void pause(const Stopwatch& waited);

  Comm comm_;
  const Bucket& bucket_;
  int size_;
  std::atomic<double> deadline_ = std::numeric_limits<double>::infinity();
  std::atomic<bool> gave_up_ = false;
  bool called_off_ = false;
  std::shared_ptr<std::string> outgoing_ = std::make_shared<std::string>();
};

}  // namespace shardkeep
