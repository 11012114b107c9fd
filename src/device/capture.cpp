#include "device/capture.hpp"

#include <set>

#include "base/error.hpp"
#include "base/progress.hpp"

namespace shardkeep {

DeviceCapture::~DeviceCapture() {
  if (flags_.memory().empty() || !has_landed()) end_.wait_or_give_up();
}

void DeviceCapture::start(std::span<const Copy> copies) {
  DeviceQueue side(Lane::side);
  for (const Copy& copy : copies) side.to_host(copy.read.from, copy.read.to);
  end_ = side.mark();
}

void DeviceCapture::start_overlapped(std::span<const Copy> copies) {
  std::set<Device*> devices;
  std::vector<DeviceRange> folded;
  std::int64_t sums_bytes = 0;
  for (const auto& [read, tensor, is_urgent] : copies) {
    const auto [array, bytes] = read.from;
    devices.insert(array->device);
    const auto most =
        DeviceQueue::folds_in_place(read.from) ? bytes.size() : DeviceQueue::gather_bytes;
    for (std::int64_t done = 0; !is_urgent && done < bytes.size(); done += most) {
      const auto size = std::min(most, bytes.size() - done);
      folded.push_back({array, {bytes.begin + done, bytes.begin + done + size}});
      checks_.push_back({tensor, read.to.subspan(done, size), {size, Fold::Primes::first}});
      sums_bytes += checks_.back().fold.room_bytes();
    }
  }
  flags_ = Pinned(**devices.begin(), flag_bytes * std::ssize(devices));
  std::ranges::fill(flags_.memory(), std::byte{0});
  if (sums_bytes > 0) sums_ = Pinned(**devices.begin(), sums_bytes);

  // The program's stream has its short copies before the link is busy, or it would queue behind us.
  DeviceQueue program(Lane::program);
  DeviceQueue side(Lane::side);
  for (const auto& [read, tensor, is_urgent] : copies)
    (is_urgent ? program : side).to_host(read.from, read.to);
  auto room = sums_.memory();
  for (std::size_t i = 0; i < folded.size(); ++i) {
    program.fold(folded[i], {&checks_[i].fold, 1}, room);
    room = room.subspan(checks_[i].fold.room_bytes());
  }
  end_ = program.mark();
  for (auto flags = flags_.memory(); Device* device : devices) {
    device->follow_program();
    side.raise(*device, flags.first(flag_bytes));
    flags = flags.subspan(flag_bytes);
  }
  end_ = side.mark();
}

void DeviceCapture::fence() const {
  // A stream that is being captured may not wait for an earlier event. A capture starts with a wait
  // for the whole device, though, so by then the copies have landed.
  if (!has_landed()) end_.hold_program();
}

bool DeviceCapture::has_landed() const {
  for (auto flags = flags_.memory(); !flags.empty(); flags = flags.subspan(flag_bytes)) {
    if (!DeviceQueue::is_raised(flags)) return false;
  }
  return true;
}

std::optional<int> DeviceCapture::first_changed() const {
  for (auto room = sums_.memory(); const auto& [tensor, copy, fold] : checks_) {
    if (fold.digest_of_sums(room) != fold.digest_of_bytes(copy)) return tensor;
    room = room.subspan(fold.room_bytes());
    ProgressListener::note();
  }
  return std::nullopt;
}

}  // namespace shardkeep
