#include "comm/step_consensus.hpp"

#include <algorithm>
#include <utility>

namespace shardkeep {

StepConsensus::StepConsensus(Comm& comm) : comm_(comm) {
  for (std::int64_t reached = 1; reached < comm.size(); reached *= radix) ++hops_;
}

StepConsensus::~StepConsensus() {
  if (!mpi_is_running()) return;
  // The last messages must arrive before the communicator goes, or a later one could get them.
  constexpr double limit_seconds = 2;
  const Stopwatch waited;
  const Backoff pause(0);
  for (int done = 0; waited.seconds() < limit_seconds; pause()) {
    MPI_Testall(static_cast<int>(hop_->requests.size()), hop_->requests.data(), &done,
                MPI_STATUSES_IGNORE);
    if (done != 0) return;
  }
  comm_.abandon(std::move(hop_));
}

StepConsensus::Flags StepConsensus::take_pending() {
  Hop& hop = *hop_;
  for (MPI_Request& request : hop.requests) comm_.wait(request);
  Flags pending = 0;
  for (int i = 1; i <= hops_; ++i) pending |= std::exchange(hop.sent.due[i], 0);
  for (Packet& packet : hop.received) packet.due = {};
  return pending;
}

StepConsensus::Flags StepConsensus::turn(Flags raised, std::uint64_t mark, Flags on_disagreement) {
  Hop& hop = *hop_;
  comm_.timeout().set_phase("step");
  for (MPI_Request& request : hop.requests) comm_.wait(request);
  auto due = hop.sent.due;
  for (std::size_t peer = 0; peer < hop.requests.size() / 2; ++peer) {
    const Packet& packet = hop.received[peer];
    for (int i = 0; i <= hops_; ++i) due[i] |= packet.due[i];
    if (packet.mark != hop.sent.mark) raised |= on_disagreement;
  }
  std::shift_left(due.begin(), due.end(), 1);
  due[hops_] |= raised;
  hop.sent = {due, mark};

  // Any `hops_` steps in a row use each reach once, and together they join every pair of ranks.
  hop.requests.clear();
  const std::int64_t ranks = comm_.size();
  for (int peer = 0; peer < radix - 1 && (peer + 1) * reach_ < ranks; ++peer) {
    const auto distance = (peer + 1) * reach_;
    MPI_Irecv(&hop.received[peer], sizeof(Packet), MPI_BYTE,
              static_cast<int>((comm_.rank() + ranks - distance) % ranks), consensus_tag,
              comm_.handle(), &hop.requests.emplace_back());
    MPI_Isend(&hop.sent, sizeof(Packet), MPI_BYTE,
              static_cast<int>((comm_.rank() + distance) % ranks), consensus_tag, comm_.handle(),
              &hop.requests.emplace_back());
  }
  reach_ = reach_ * radix < ranks ? reach_ * radix : 1;
  return due[0];
}

}  // namespace shardkeep
