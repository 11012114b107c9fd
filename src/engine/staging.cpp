#include "engine/staging.hpp"

#include "device/driver.hpp"
#include "device/piece.hpp"

namespace shardkeep {
namespace {

Error changed_before_fence(const TensorKey& key) {
  return {ErrorKind::misuse, "it changed between the save and its fence", {.tensor = key.text()}};
}

/// Null if the memory cannot be registered. The copies have then been made, through a ring.
std::unique_ptr<DeviceCapture> capture_on_devices(std::span<const DeviceCapture::Copy> copies,
                                                  Registration& registration) {
  if (copies.empty()) return nullptr;
  Device& device = *copies[0].read.from.array->device;
  const bool was_tried = registration.held.has_value();
  if (register_memory(device, registration)) return std::make_unique<DeviceCapture>();
  if (!was_tried) {
    device.warn(
        "shardkeep cannot register its staging memory or slots with the device, so copies are "
        "slower, and do not overlap with training");
  }
  std::vector<DeviceRead> reads;
  for (const auto& copy : copies) reads.push_back(copy.read);
  read_through_ring(reads);
  return nullptr;
}

}  // namespace

StagingMemory::Place StagingMemory::place(const std::shared_ptr<const SavePlan>& plan,
                                          const std::optional<StagingRoom>& room,
                                          const std::set<std::string>& lazy, int rank,
                                          std::int64_t cap_bytes) {
  if (const std::pair wanted{plan, room.has_value()}; planned_ != wanted) {
    planned_ = {};
    capture_ = room ? Capture(plan->layouts, room->places)
                    : Capture(plan->layouts, plan->rounds, lazy, rank, cap_bytes);
    planned_ = wanted;
  }
  if (room) return {&*capture_, room->memory, room->registration};
  return {&*capture_, own_memory(capture_->bytes(), cap_bytes), &registration_};
}

std::span<std::byte> StagingMemory::own_memory(std::int64_t bytes, std::int64_t cap_bytes) {
  if (bytes > std::ssize(registration_.memory)) {
    registration_ = {};
    // With room for values that grow, since new memory has to be touched and registered anew.
    registration_.memory =
        own_.get_unshared(std::max(bytes, std::min(bytes + bytes / 256, cap_bytes)));
  }
  return registration_.memory.first(bytes);
}

void StagingMemory::copy_all(std::vector<Declared>& tensors) {
  std::vector<std::pair<std::shared_ptr<Piece>*, std::int64_t>> pieces;
  std::int64_t total = 0;
  for (Declared& tensor : tensors) {
    const auto size = element_bytes(tensor.claim.facts.dtype);
    for (std::size_t i = 0; i < tensor.pieces.size(); ++i)
      total += pieces.emplace_back(&tensor.pieces[i], tensor.claim.regions[i].size() * size).second;
  }
  auto room = own_memory(total, max_tensor_bytes);
  std::vector<DeviceCapture::Copy> copies;
  std::vector<std::shared_ptr<Piece>> live;
  for (const auto& [piece, bytes] : pieces) {
    if (const DeviceArray* array = array_of(**piece)) {
      copies.push_back({{{array, {0, bytes}}, room.first(bytes)}});
    } else {
      (*piece)->read(0, room.first(bytes));
    }
    live.push_back(std::exchange(*piece, host_tensor(room.data(), DType::uint8, {bytes}).bytes));
    room = room.subspan(bytes);
  }
  if (const auto devices = capture_on_devices(copies, registration_)) {
    devices->start(copies);
    devices->wait();
  }
}

void Staging::clear() {
  devices_.reset();
  hold({}, {});
}

void Staging::hold(LocalTiles tiles, std::vector<Revision> revisions) {
  tiles_ = std::move(tiles);
  revisions_ = std::move(revisions);
}

void Staging::watch(const std::vector<Declared>& tensors) {
  for (const auto& [claim, pieces, span] : tensors) {
    if (span.space != 0 || span.bytes.empty() || claim.facts.is_urgent()) continue;
    watched_keys_.push_back(claim.facts.key);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    watched_memory_.emplace_back(reinterpret_cast<std::byte*>(span.bytes.begin), span.bytes.size());
  }
}

void Staging::capture(const std::function<StagingMemory::Place()>& find_place, bool overlap) {
  is_captured_ = awaits_fence_ = true;
  overlap_ = overlap;
  failure_.attempt([&] {
    place_ = find_place();
    const Capture& capture = *place_.capture;
    live_rounds_ = capture.live_rounds();
    lazy_tensors_ = capture.lazy_tensors();
    capture.redirect(tiles_, place_.memory);
    start_devices();
    const bool has_others = capture.has(tiles_, Capture::Which::others);
    // A version counter misses raw writes, fused steps and those through `.data`.
    if (overlap && (has_others || (live_rounds_ > 0 && !watched_memory_.empty()))) {
      watch_ = WriteWatch::start(std::move(watched_memory_));
      has_missed_overlap_ = watch_ == nullptr;
    }
    copies_later_ = has_others && watch_ != nullptr;
    // The thread that runs the save calls a device only while the program is held.
    reads_unwatched_ = live_rounds_ > 0 && (capture.has_unwatched() || watch_ == nullptr ||
                                            tiles_.some_device() != nullptr);
    capture.copy(tiles_, place_.memory, Capture::Which::urgent);
    if (!copies_later_) capture.copy(tiles_, place_.memory, Capture::Which::others);
    for (const Revision& revision : revisions_) {
      if (overlap && revision.lock_memory) memory_locks_.push_back(revision.lock_memory());
    }
    if (devices_ && !overlap) std::exchange(devices_, nullptr)->wait();
    needs_fence_ = !devices_ || watch_ != nullptr || !revisions_.empty();
    reads_tensors_ = copies_later_ || live_rounds_ > 0;
  });
  if (!failure_.get()) return;
  watch_.reset();
  devices_.reset();
}

void Staging::start_devices() {
  const auto copies = place_.capture->on_devices(tiles_, place_.memory);
  devices_ = capture_on_devices(copies, *place_.registration);
  if (devices_ && overlap_) devices_->start_overlapped(copies);
  if (devices_ && !overlap_) devices_->start(copies);
}

void Staging::finish_capture(double timeout_seconds) {
  if (const auto& error = failure_.get()) throw Error(*error);
  if (copies_later_) place_.capture->copy(tiles_, place_.memory, Capture::Which::others);
  note_rounds_done(0);
  if (!devices_) return;
  await_landing(timeout_seconds);
  if (const auto tensor = devices_->first_changed())
    throw changed_before_fence(place_.capture->key_of(*tensor));
}

void Staging::await_landing(double timeout_seconds) {
  const Stopwatch stopwatch;
  std::unique_lock lock(mutex_);
  while (!devices_->has_landed()) {
    if (objection_) throw Error(*objection_);
    if (stopwatch.seconds() > timeout_seconds)
      fail(ErrorKind::io, "a device has not copied its tensors within {} s", timeout_seconds);
    changed_.wait_for(lock, std::chrono::milliseconds(1), [&] { return objection_.has_value(); });
  }
}

void Staging::note_rounds_done(int rounds) {
  if (rounds < live_rounds_) return;
  end_watch();
  const std::scoped_lock lock(mutex_);
  if (std::exchange(reads_tensors_, false)) changed_.notify_all();
}

void Staging::end_watch() {
  if (const auto watch = std::move(watch_)) written_ = watch->first_written();
}

void Staging::wait_until_copied() {
  {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !reads_tensors_; });
  }
  memory_locks_.clear();
}

void Staging::wait_for_training() {
  if (!overlap_) fence();
  if (reads_unwatched_) wait_until_copied();
}

void Staging::fence() {
  wait_until_copied();
  FirstError objection;
  if (devices_) objection.attempt([&] { devices_->fence(); });
  if (awaits_fence()) {
    objection.attempt([&] {
      for (const Revision& revision : revisions_) {
        if (revision.current() != revision.captured) throw changed_before_fence(revision.key);
      }
    });
    give_fence(objection.get());
  }
  if (!devices_) let_go();
}

void Staging::note_next_step() {
  if (needs_fence_ && awaits_fence()) return miss_fence();
  if (!devices_ || !devices_->has_landed()) return;
  wait_until_copied();
  let_go();
}

void Staging::let_go() {
  if (!is_captured_ || std::exchange(has_let_go_, true)) return;
  revisions_.clear();
  tiles_.drop_pieces(lazy_tensors_);
}

void Staging::wait_for_devices() {
  FirstError failure;
  if (devices_ && !devices_->has_landed()) failure.attempt([&] { devices_->wait(); });
  if (failure.get()) give_fence(failure.get());
}

void Staging::miss_fence() {
  if (!awaits_fence()) return;
  give_fence(Error(
      ErrorKind::misuse,
      "fence() was not called; with overlapped capture it must come before each optimizer step"));
}

bool Staging::awaits_fence() {
  const std::scoped_lock lock(mutex_);
  return awaits_fence_;
}

void Staging::give_fence(std::optional<Error> objection) {
  const std::scoped_lock lock(mutex_);
  awaits_fence_ = false;
  objection_ = std::move(objection);
  changed_.notify_all();
}

void Staging::require_fence() {
  if (!needs_fence_) return;
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !awaits_fence_; });
  if (objection_) throw Error(*objection_);
  if (written_) throw changed_before_fence(watched_keys_[*written_]);
}

}  // namespace shardkeep
