#include "comm/ballot.hpp"

#include <algorithm>
#include <utility>

namespace shardkeep {

Ballot::Ballot(Comm& comm) : comm_(comm) {
  for (std::int64_t reached = 1; reached < comm.size(); reached *= radix) ++hops_;
}

Ballot::~Ballot() {
  if (!mpi_is_running()) return;
  // The last messages must arrive before the communicator goes, or a later one could get them.
  constexpr double patience_seconds = 2;
  const Stopwatch waited;
  const Pause pause(0);
  for (int done = 0; waited.seconds() < patience_seconds; pause()) {
    MPI_Testall(static_cast<int>(post_->requests.size()), post_->requests.data(), &done,
                MPI_STATUSES_IGNORE);
    if (done != 0) return;
  }
  comm_.abandon(std::move(post_));
}

Ballot::Flags Ballot::take_pending() {
  Post& post = *post_;
  for (MPI_Request& request : post.requests) comm_.wait(request);
  Flags pending = 0;
  for (int i = 1; i <= hops_; ++i) pending |= std::exchange(post.sent.due[i], 0);
  for (Letter& letter : post.received) letter.due = {};
  return pending;
}

Ballot::Flags Ballot::turn(Flags raised, std::uint64_t mark, Flags on_disagreement) {
  Post& post = *post_;
  comm_.patience().set_phase("step");
  for (MPI_Request& request : post.requests) comm_.wait(request);
  auto due = post.sent.due;
  for (std::size_t peer = 0; peer < post.requests.size() / 2; ++peer) {
    const Letter& letter = post.received[peer];
    for (int i = 0; i <= hops_; ++i) due[i] |= letter.due[i];
    if (letter.mark != post.sent.mark) raised |= on_disagreement;
  }
  std::shift_left(due.begin(), due.end(), 1);
  due[hops_] |= raised;
  post.sent = {due, mark};

  // Any `hops_` steps in a row use each reach once, and together they join every pair of ranks.
  post.requests.clear();
  const std::int64_t ranks = comm_.size();
  for (int peer = 0; peer < radix - 1 && (peer + 1) * reach_ < ranks; ++peer) {
    const auto distance = (peer + 1) * reach_;
    MPI_Irecv(&post.received[peer], sizeof(Letter), MPI_BYTE,
              static_cast<int>((comm_.rank() + ranks - distance) % ranks), ballot_tag,
              comm_.handle(), &post.requests.emplace_back());
    MPI_Isend(&post.sent, sizeof(Letter), MPI_BYTE,
              static_cast<int>((comm_.rank() + distance) % ranks), ballot_tag, comm_.handle(),
              &post.requests.emplace_back());
  }
  reach_ = reach_ * radix < ranks ? reach_ * radix : 1;
  return due[0];
}

}  // namespace shardkeep
