#include "store/s3/transfer_pool.hpp"

#include <future>
#include <thread>

#include "base/progress.hpp"
#include "base/wire.hpp"
#include "comm/wire_error.hpp"

namespace shardkeep {
namespace {

struct Reply {
  Receipts receipts;
  std::optional<WireError> error{};

  static auto fields(auto& self) { return std::tie(self.receipts, self.error); }
};

Reply work_on(const Bucket& bucket, const UploadBatch& batch, Share share) {
  try {
    return {upload_batch(bucket, batch, share)};
  } catch (...) {
    const Error error = current_error();
    return {{}, WireError{error.kind(), error.cause(), error.site().path, error.site().tensor}};
  }
}

}  // namespace

TransferPool::TransferPool(MPI_Comm comm, const Bucket& bucket, bool threads,
                           double timeout_seconds, double report_seconds)
    : comm_(comm, timeout_seconds),
      bucket_(bucket),
      size_(threads ? comm_.size() : 1),
      report_seconds_(report_seconds) {}

TransferPool::~TransferPool() {
  if (gave_up_) comm_.abandon(outgoing_);
}

void TransferPool::pause(const Stopwatch& waited) {
  if (since_start_.seconds() > deadline_) {
    gave_up_ = true;
    fail(ErrorKind::io, "the mirror of another rank does not answer");
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(waited.seconds() < 0.1 ? 1 : 20));
}

void TransferPool::send(int rank, std::string bytes) {
  if (gave_up_) fail(ErrorKind::io, "the mirror has been given up");
  *outgoing_ = std::move(bytes);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Isend(outgoing_->data(), static_cast<int>(outgoing_->size()), MPI_BYTE, rank, data_tag,
            comm_.handle(), &request);
  const Stopwatch waited;
  for (int done = 0;; pause(waited)) {
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    if (done != 0) return;
  }
}

std::string TransferPool::receive(int rank) {
  const Stopwatch waited;
  MPI_Status status;
  for (int found = 0;; pause(waited)) {
    MPI_Iprobe(rank, data_tag, comm_.handle(), &found, &status);
    if (found != 0) break;
  }
  int count = 0;
  MPI_Get_count(&status, MPI_BYTE, &count);
  std::string bytes(count, ' ');
  MPI_Recv(bytes.data(), count, MPI_BYTE, rank, data_tag, comm_.handle(), MPI_STATUS_IGNORE);
  return bytes;
}

Receipts TransferPool::run(const UploadBatch& batch) {
  // A rank is needed only if it has a part, and a check is shared among a few.
  const int count =
      std::min(size_, batch.parts.empty() ? 64 : static_cast<int>(batch.parts.size()));
  std::vector<UploadBatch> shares(count, {batch.folder, batch.files});
  for (std::size_t i = 0; i < batch.parts.size(); ++i)
    shares[i % count].parts.push_back(batch.parts[i]);
  for (int rank = 1; rank < count; ++rank) send(rank, wire::pack(std::pair{shares[rank], count}));
  std::vector replies{work_on(bucket_, shares[0], {0, count})};
  for (int rank = 1; rank < count;) {
    const std::string reply = receive(rank);
    note_progress();
    if (reply.empty()) continue;  // It is still at work.
    replies.push_back(wire::unpack<Reply>(reply));
    ++rank;
  }
  for (int rank = 0; const Reply& reply : replies) {
    if (const auto& error = reply.error)
      throw Error(error->kind, error->cause,
                  {.rank = rank, .path = error->path, .tensor = error->tensor});
    ++rank;
  }
  Receipts receipts;
  for (std::size_t i = 0; i < batch.parts.size(); ++i)
    receipts.push_back(replies[i % count].receipts[i / count]);
  return receipts;
}

void TransferPool::tell_all(std::string_view literal) {
  for (int rank = 1; rank < size_; ++rank) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Isend(literal.data(), static_cast<int>(literal.size()), MPI_BYTE, rank, consensus_tag,
              comm_.handle(), &request);
    MPI_Request_free(&request);
  }
}

void TransferPool::call_off(double seconds) {
  if (size_ == 1 || std::exchange(called_off_, true)) return;
  if (comm_.is_root()) return tell_all({});
  for (Stopwatch waited; waited.seconds() < seconds;
       std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
    int found = 0;
    MPI_Iprobe(0, consensus_tag, comm_.handle(), &found, MPI_STATUS_IGNORE);
    if (found == 0) continue;
    char word = 0;
    MPI_Recv(&word, 1, MPI_BYTE, 0, consensus_tag, comm_.handle(), MPI_STATUS_IGNORE);
    if (word == 0) return;
    waited.restart();
  }
  gave_up_ = true;
}

void TransferPool::dismiss() {
  for (int rank = 1; rank < size_; ++rank) send(rank, {});
}

void TransferPool::serve() {
  while (size_ > 1) {
    const std::string order = receive(0);
    if (order.empty()) return;
    auto reply = std::async(std::launch::async, [&] {
      const ProgressListener listener([this] { note_progress(); });
      const auto [batch, count] = wire::unpack<std::pair<UploadBatch, int>>(order);
      return work_on(bucket_, batch, {comm_.rank(), count});
    });
    const std::chrono::duration<double> interval(report_seconds_);
    for (auto told = progress(); reply.wait_for(interval) == std::future_status::timeout;) {
      if (const auto now = progress(); std::exchange(told, now) != now) send(0, {});
    }
    send(0, wire::pack(reply.get()));
  }
}

}  // namespace shardkeep
