#include "comm/messages.hpp"

#include <deque>

#include "base/buffer.hpp"

namespace shardkeep {
namespace {

constexpr std::size_t max_in_flight = 32;

/// Posts the messages of one direction in order, and retires them in order, so that their staging
/// is a ring.
class Queue {
 public:
  Queue(Comm& comm, const ExchangeBuffer& buffer, bool sending)
      : comm_(comm), buffer_(buffer), sending_(sending) {}

  [[nodiscard]] bool done() const { return retired_ == buffer_.messages.size(); }

  /// Returns whether anything moved.
  bool advance() {
    bool moved = false;
    while (retire()) moved = true;
    while (post()) moved = true;
    return moved;
  }

 private:
  struct InFlight {
    MPI_Request request = MPI_REQUEST_NULL;
    std::span<std::byte> staged;
    std::int64_t ring_end = 0;
  };

  bool post() {
    const std::size_t index = retired_ + in_flight_.size();
    if (index == buffer_.messages.size() || in_flight_.size() == max_in_flight) return false;
    const Message& message = buffer_.messages[index];
    InFlight entry;
    std::byte* place = message.place;
    if (place == nullptr) {
      const auto ring = std::ssize(buffer_.staging);
      auto start = round_up(head_, 64);
      if (start % ring + message.bytes > ring) start = round_up(start, ring);
      if (head_ == tail_) tail_ = start;
      if (start + message.bytes - tail_ > ring) return false;
      head_ = entry.ring_end = start + message.bytes;
      entry.staged = buffer_.staging.subspan(start % ring, message.bytes);
      place = entry.staged.data();
      if (sending_) buffer_.copy(index, entry.staged);
    }
    const auto count = static_cast<int>(message.bytes);  // At most a block.
    if (sending_) {
      MPI_Isend(place, count, MPI_BYTE, message.peer, data_tag, comm_.handle(), &entry.request);
    } else {
      MPI_Irecv(place, count, MPI_BYTE, message.peer, data_tag, comm_.handle(), &entry.request);
    }
    in_flight_.push_back(entry);
    return true;
  }

  bool retire() {
    if (in_flight_.empty()) return false;
    InFlight& first = in_flight_.front();
    int finished = 0;
    MPI_Test(&first.request, &finished, MPI_STATUS_IGNORE);
    if (finished == 0) return false;
    if (!first.staged.empty()) {
      if (!sending_) buffer_.copy(retired_, first.staged);
      tail_ = first.ring_end;
    }
    in_flight_.pop_front();
    ++retired_;
    return true;
  }

  Comm& comm_;
  const ExchangeBuffer& buffer_;
  bool sending_;
  std::deque<InFlight> in_flight_;
  std::size_t retired_ = 0;
  std::int64_t head_ = 0;  // Both count bytes since the start, and wrap only when used.
  std::int64_t tail_ = 0;
};

}  // namespace

void exchange(Comm& comm, const ExchangeBuffer& outgoing, const ExchangeBuffer& incoming,
              const std::function<void()>& meanwhile) {
  Queue receives(comm, incoming, false);
  Queue sends(comm, outgoing, true);
  receives.advance();
  sends.advance();
  meanwhile();
  // Without single-copy shared memory a message moves only while both ends poll.
  Backoff pause(0.005);
  Stopwatch idle;
  while (!receives.done() || !sends.done()) {
    const bool received = receives.advance();
    if (sends.advance() || received) {
      pause.reset();
      idle.restart();
      comm.timeout().note_progress();
    } else {
      comm.timeout().keep_waiting(idle);
      pause();
    }
  }
}

}  // namespace shardkeep
