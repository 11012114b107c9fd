#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "comm/comm.hpp"

namespace shardkeep {

struct Message {
  int peer = 0;
  std::int64_t bytes = 0;
  std::byte* place = nullptr;  ///< Where its bytes are or go. If null, they pass through staging.
};

/// One direction of an exchange.
struct ExchangeBuffer {
  std::vector<Message> messages;
  /// For a message without a place: fills the staging before a send, or empties it after a
  /// receive. It must not throw.
  std::function<void(std::size_t message, std::span<std::byte> staged)> copy;
  /// At least as large as any message.
  std::span<std::byte> staging;
};

/// Sends and receives in bounded memory, and runs `meanwhile` once the first messages are under
/// way. All ranks must list their messages in one common order. The earliest unfinished message
/// of the job is then always posted at both ends, so there is no deadlock.
void exchange(Comm& comm, const ExchangeBuffer& outgoing, const ExchangeBuffer& incoming,
              const std::function<void()>& meanwhile);

}  // namespace shardkeep
