// Between devices and memory that is not pinned, through a few pinned parts that are used in turn.
// The device fills or empties one part while the host works on another.
#pragma once

#include <array>
#include <optional>

#include "device/queue.hpp"

namespace shardkeep {

/// Reads ranges that are known beforehand, one window ahead.
class DeviceReader {
 public:
  using Window = std::vector<DeviceRange>;

  /// What a window has beyond `window_bytes` is not read ahead.
  DeviceReader(std::vector<Window> windows, std::int64_t window_bytes);
  DeviceReader(const DeviceReader&) = delete;
  DeviceReader& operator=(const DeviceReader&) = delete;
  ~DeviceReader();

  /// Goes to the first or the next window. After the last that has a range, it calls no device.
  void advance();
  /// Returns whether the window has this very range.
  [[nodiscard]] bool read(const DeviceRange& range, std::span<std::byte> out) const;

 private:
  struct Part {
    Pinned pinned;
    std::map<std::pair<const DeviceArray*, Range>, const std::byte*> places;
    Mark filled;
  };

  void fetch(std::size_t window);

  std::vector<Window> windows_;
  std::int64_t window_bytes_;
  std::size_t next_ = 0;
  DeviceQueue queue_{Lane::side};
  std::array<Part, 2> parts_;
};

struct DeviceRead {
  DeviceRange from;
  std::span<std::byte> to;
};

/// Returns once all are done.
void read_through_ring(std::span<const DeviceRead> reads);

class DeviceWriter {
 public:
  /// `device` is any of those that are written to.
  DeviceWriter(Device& device, std::int64_t part_bytes);

  /// A part for the caller to fill. What is written from it needs no further copy.
  [[nodiscard]] std::span<std::byte> next_part() { return lent_.next(); }
  /// Bytes from anywhere else may change as soon as it returns.
  void write(std::span<const std::byte> from, const DeviceRange& to);
  /// Waits until the devices have it all.
  void finish();

 private:
  class Ring {
   public:
    Ring(Device& device, std::int64_t part_bytes) : device_(device), part_bytes_(part_bytes) {}
    Ring(const Ring&) = delete;
    Ring& operator=(const Ring&) = delete;
    ~Ring();

    /// Queues the copies from this part, and waits until the next is free.
    std::span<std::byte> next();
    void send() { sent_[turn_] = queue.mark(); }
    void wait() { sent_[turn_].wait(); }

    DeviceQueue queue{Lane::side};
    std::span<std::byte> part;

   private:
    Device& device_;
    std::int64_t part_bytes_;
    Pinned pinned_;
    std::array<Mark, 3> sent_;
    std::size_t turn_ = 0;
  };

  Ring lent_;
  Ring own_;
  std::span<std::byte> room_;  // What is left of the own ring's part.
};

}  // namespace shardkeep
