#include "device/ring.hpp"

#include <cstring>

#include "base/buffer.hpp"
#include "base/progress.hpp"

namespace shardkeep {
namespace {

/// Parts and what is cut to fit them are multiples of this, so no element is cut.
constexpr std::int64_t widest_element_bytes = 16;

}  // namespace

DeviceReader::DeviceReader(std::vector<Window> windows, std::int64_t window_bytes)
    : windows_(std::move(windows)), window_bytes_(window_bytes) {
  while (!windows_.empty() && windows_.back().empty()) windows_.pop_back();
  std::int64_t largest = 0;
  for (const Window& window : windows_) {
    std::int64_t bytes = 0;
    for (const DeviceRange& range : window) bytes += range.bytes.size();
    largest = std::max(largest, bytes);
  }
  window_bytes_ = std::min(window_bytes_, largest);
}

DeviceReader::~DeviceReader() {
  for (Part& part : parts_) part.filled.wait_or_give_up();
}

void DeviceReader::advance() {
  const std::size_t window = next_++;
  if (window >= windows_.size()) {
    parts_ = {};
    queue_ = DeviceQueue(Lane::side);
    return;
  }
  if (window == 0) fetch(0);
  if (window + 1 < windows_.size()) fetch(window + 1);
  parts_[window % 2].filled.wait();
}

void DeviceReader::fetch(std::size_t window) {
  Part& part = parts_[window % 2];
  part.places.clear();
  if (windows_[window].empty()) return;
  if (part.pinned.memory().empty())
    part.pinned = Pinned(*windows_[window][0].array->device, window_bytes_);
  auto room = part.pinned.memory();
  for (const DeviceRange& range : windows_[window]) {
    if (range.bytes.size() > std::ssize(room)) continue;
    queue_.to_host(range, room.first(range.bytes.size()));
    part.places[{range.array, range.bytes}] = room.data();
    room = room.subspan(range.bytes.size());
  }
  part.filled = queue_.mark();
}

bool DeviceReader::read(const DeviceRange& range, std::span<std::byte> out) const {
  const auto& places = parts_[(next_ - 1) % 2].places;
  const auto found = places.find({range.array, range.bytes});
  if (found != places.end()) std::memcpy(out.data(), found->second, out.size());
  return found != places.end();
}

void read_through_ring(std::span<const DeviceRead> reads) {
  constexpr std::int64_t window_bytes = 16 << 20;
  std::vector<DeviceReader::Window> windows;
  std::vector<std::span<std::byte>> places;
  std::int64_t room = 0;
  for (auto [from, to] : reads) {
    while (!to.empty()) {
      if (room == 0) {
        windows.emplace_back();
        room = window_bytes;
      }
      const auto bytes = std::min(room, std::ssize(to));
      windows.back().push_back({from.array, {from.bytes.begin, from.bytes.begin + bytes}});
      places.push_back(to.first(bytes));
      from.bytes.begin += bytes;
      to = to.subspan(bytes);
      room -= round_up(bytes, widest_element_bytes);
    }
  }
  DeviceReader reader(windows, window_bytes);
  for (auto place = places.begin(); const auto& window : windows) {
    reader.advance();
    for (const DeviceRange& range : window) (void)reader.read(range, *place++);
    ProgressListener::note();
  }
}

DeviceWriter::DeviceWriter(Device& device, std::int64_t part_bytes)
    : lent_(device, round_up(part_bytes, widest_element_bytes)),
      own_(device, round_up(part_bytes, widest_element_bytes)) {}

void DeviceWriter::write(std::span<const std::byte> from, const DeviceRange& to) {
  const std::less_equal<const std::byte*> not_after;
  if (not_after(lent_.part.data(), from.data()) &&
      not_after(from.data() + from.size(), lent_.part.data() + lent_.part.size())) {
    return lent_.queue.to_device(from, to);
  }
  for (auto at = to.bytes.begin; !from.empty();) {
    if (room_.empty()) room_ = own_.next();
    const auto bytes = std::min(std::ssize(room_), std::ssize(from));
    std::memcpy(room_.data(), from.data(), bytes);
    own_.queue.to_device(room_.first(bytes), {to.array, {at, at + bytes}});
    at += bytes;
    from = from.subspan(bytes);
    room_ = room_.subspan(round_up(bytes, widest_element_bytes));
  }
}

void DeviceWriter::finish() {
  lent_.send();
  own_.send();
  own_.wait();
  lent_.wait();
}

DeviceWriter::Ring::~Ring() {
  for (Mark& mark : sent_) mark.wait_or_give_up();
}

std::span<std::byte> DeviceWriter::Ring::next() {
  if (part.empty()) pinned_ = Pinned(device_, part_bytes_ * std::ssize(sent_));
  send();
  turn_ = (turn_ + 1) % sent_.size();
  wait();
  return part = pinned_.memory().subspan(turn_ * part_bytes_, part_bytes_);
}

}  // namespace shardkeep
