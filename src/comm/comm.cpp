#include "comm/comm.hpp"

#include <limits>
#include <thread>

#include "base/hash.hpp"
#include "base/worker.hpp"
#include "comm/wire_error.hpp"

namespace shardkeep {
namespace {

int to_count(std::size_t size) {
  if (size > std::numeric_limits<int>::max()) {
    fail(ErrorKind::misuse, "the description of the state is above MPI's limit of 2 GiB");
  }
  return static_cast<int>(size);
}

/// Where each part starts when they are joined, and then the total.
std::vector<int> starts_of(const std::vector<int>& sizes) {
  std::vector<int> starts{0};
  for (const int size : sizes) {
    starts.push_back(to_count(static_cast<std::size_t>(starts.back()) + size));
  }
  return starts;
}

/// Where both are lists with commas, words that point to the first item that differs.
std::string first_difference(std::string_view one, std::string_view other) {
  const auto same = std::ranges::mismatch(one, other).in1 - one.begin();
  const auto comma = one.substr(0, same).rfind(", ");
  if (comma == std::string_view::npos) return {};
  const auto item = [&](std::string_view text) {
    return text.substr(0, text.find_first_of(",)", same)).substr(comma + 2);
  };
  return fmt::format(", with {:?} against {:?}", item(one), item(other));
}

}  // namespace

void Backoff::operator()() const {
  const double idle = idle_.seconds();
  if (idle < eager_seconds_ && Worker::manner_of_this_thread() == Worker::Manner::prompt) {
    std::this_thread::sleep_for(std::chrono::microseconds(20));  // Waking takes the core back.
  } else if (idle < eager_seconds_) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(std::chrono::duration<double>(std::min(idle / 16, 0.002)));
  }
}

Comm::Comm(std::optional<MPI_Comm> parent, double timeout_seconds, LogLevel level) {
  if (parent) {
    if (!mpi_is_running()) fail(ErrorKind::misuse, "MPI is not initialised, or is finalised");
    if (*parent == MPI_COMM_NULL) fail(ErrorKind::misuse, "the communicator is MPI_COMM_NULL");
    MPI_Comm_rank(*parent, &rank_);
    MPI_Comm_size(*parent, &size_);
  }
  for (int node = 0, end = size_;;) {
    const int second = node + 1 + (end - node) / 2;
    if (node == rank_) {
      if (node + 1 < end) children_.push_back(node + 1);
      if (second < end) children_.push_back(second);
      break;
    }
    parent_ = node;
    if (rank_ < second) end = second;
    node = rank_ < second ? node + 1 : second;
  }
  // A time that is out of range is refused by the first verdict, which needs this communicator.
  timeout_.emplace(rank_, size_, timeout_seconds > 0 ? timeout_seconds : 60, level);
  if (!parent) return;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Comm_idup(*parent, &handle_, &request);
  wait(request);
  // Ranks that cannot reach each other cannot agree on an error either.
  MPI_Comm_set_errhandler(handle_, MPI_ERRORS_ARE_FATAL);
  timeout_->connect(handle_);
}

Comm::~Comm() {
  if (handle_ != MPI_COMM_NULL && mpi_is_running()) MPI_Comm_free(&handle_);
}

void Comm::abandon(std::shared_ptr<void> buffers) {
  new std::shared_ptr<void>(std::move(buffers));
  handle_ = MPI_COMM_NULL;
}

void Comm::wait(MPI_Request& request) {
  const Backoff pause(0.0005);
  Stopwatch idle;
  for (int done = 0;; pause()) {
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    if (done != 0) return;
    timeout_->keep_waiting(idle);
  }
}

void Comm::agree(std::string_view phase, const std::optional<Error>& error,
                 std::string_view fingerprint) {
  const std::string doing =
      fingerprint.empty() ? std::string(phase) : fmt::format("{} ({})", phase, fingerprint);
  timeout_->set_phase(doing);
  const std::uint64_t mark = checksum(doing);
  // The least of a number and of its complement agree only if all ranks gave the same.
  const auto [first_failed, low, high] =
      least({static_cast<std::uint64_t>(error ? rank_ : size_), mark, ~mark});
  timeout_->note_meeting();
  if (low != ~high) {
    const auto all = all_gather(std::vector{doing});
    const auto other = std::ranges::find_if(all, [&](const auto& text) { return text != all[0]; });
    fail(ErrorKind::misuse, "the ranks disagree{}: rank 0 is at {}, and rank {} at {}",
         first_difference(all[0], *other), all[0], other - all.begin(), *other);
  }
  if (const auto failed = static_cast<int>(first_failed); failed < size_) {
    std::vector<WireError> mine;
    if (failed == rank_)
      mine.push_back({error->kind(), error->cause(), error->site().path, error->site().tensor});
    const WireError theirs = all_gather(std::move(mine)).front();
    throw Error(theirs.kind, theirs.cause,
                {std::string(phase), failed, theirs.path, theirs.tensor});
  }
}

Comm::Numbers Comm::least(Numbers mine) {
  if (size_ == 1) return mine;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallreduce(MPI_IN_PLACE, mine.data(), mine.size(), MPI_UINT64_T, MPI_MIN, handle_, &request);
  wait(request);
  return mine;
}

bool Comm::all_equal(std::uint64_t mine) {
  const Numbers found = least({mine, ~mine});
  return found[0] == ~found[1];
}

// The size goes first, since a probe may miss a message that has arrived.
void Comm::send(int peer, std::string_view bytes) {
  const int count = to_count(bytes.size());
  std::array<MPI_Request, 2> requests{};
  MPI_Isend(&count, 1, MPI_INT, peer, tree_tag, handle_, requests.data());
  MPI_Isend(bytes.data(), count, MPI_BYTE, peer, tree_tag, handle_, &requests[1]);
  for (MPI_Request& request : requests) wait(request);
}

std::string Comm::receive(int peer) {
  int count = 0;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Irecv(&count, 1, MPI_INT, peer, tree_tag, handle_, &request);
  wait(request);
  std::string bytes(count, '\0');
  MPI_Irecv(bytes.data(), count, MPI_BYTE, peer, tree_tag, handle_, &request);
  wait(request);
  return bytes;
}

std::string Comm::all_to_all(const std::vector<std::string>& outgoing) {
  if (size_ == 1) return outgoing.at(0);
  std::string sent;
  std::vector<int> sent_sizes;
  for (const auto& bytes : outgoing) {
    sent += bytes;
    sent_sizes.push_back(to_count(bytes.size()));
  }
  std::vector<int> sizes(size_);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ialltoall(sent_sizes.data(), 1, MPI_INT, sizes.data(), 1, MPI_INT, handle_, &request);
  wait(request);

  const auto sent_starts = starts_of(sent_sizes);
  const auto starts = starts_of(sizes);
  std::string joined(starts.back(), '\0');
  MPI_Ialltoallv(sent.data(), sent_sizes.data(), sent_starts.data(), MPI_BYTE, joined.data(),
                 sizes.data(), starts.data(), MPI_BYTE, handle_, &request);
  wait(request);
  return joined;
}

}  // namespace shardkeep
