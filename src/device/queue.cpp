#include "device/queue.hpp"

#include <atomic>

#include "base/error.hpp"

namespace shardkeep {
namespace {

constexpr std::int64_t sums_bytes = 4 << 20;

MemoryView bytes_on_device(std::int64_t address, std::int64_t bytes) {
  return {.address = address, .shape = {bytes}, .strides = {1}};
}

MemoryView bytes_on_host(std::span<const std::byte> bytes) {
  return {true, reinterpret_cast<std::intptr_t>(bytes.data()), 1, {std::ssize(bytes)}, {1}};
}

/// An element that is wider than any integer becomes an axis of its own.
MemoryView view_of(std::int64_t address, std::int64_t element_bytes, Shape shape, Shape strides) {
  const auto words = std::max<std::int64_t>(element_bytes / 8, 1);
  if (words > 1) {
    for (auto& stride : strides) stride *= words;
    shape.push_back(words);
    strides.push_back(1);
  }
  return {false, address, element_bytes / words, std::move(shape), std::move(strides)};
}

void for_each_part(const DeviceRange& range, auto visit) {
  for (auto at = range.bytes.begin; at < range.bytes.end; at += DeviceQueue::gather_bytes) {
    const auto end = std::min(at + DeviceQueue::gather_bytes, range.bytes.end);
    visit(DeviceRange{range.array, {at, end}}, at - range.bytes.begin);
  }
}

std::atomic_ref<std::int64_t> word_of(std::span<std::byte> flag, int index) {
  return std::atomic_ref(reinterpret_cast<std::int64_t*>(flag.data())[index]);
}

}  // namespace

Mark& Mark::operator=(Mark&& other) noexcept {
  std::swap(events_, other.events_);
  return *this;
}

Mark::~Mark() {
  for (const auto [device, event] : events_) device->give_back(event);
}

void Mark::add(Device& device, Lane lane) {
  device.record(events_.emplace_back(&device, device.take_event()).second, lane);
}

void Mark::wait() {
  for (const auto [device, event] : events_) {
    if (!device->has_passed(event)) device->wait(event);
  }
  *this = Mark();
}

void Mark::wait_or_give_up() noexcept {
  FirstError().attempt([&] { wait(); });
  *this = Mark();
}

void Mark::hold_program() const {
  for (const auto [device, event] : events_) device->hold(Lane::program, event);
}

Pinned::Pinned(Device& device, std::int64_t bytes) {
  auto [address, owner] = device.allocate_pinned(bytes);
  owner_ = std::move(owner);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  memory_ = {reinterpret_cast<std::byte*>(address), static_cast<std::size_t>(bytes)};
}

void DeviceQueue::to_host(const DeviceRange& from, std::span<std::byte> to) {
  auto& ops = work_[from.array->device].ops;
  if (from.array->is_contiguous()) {
    ops.push_back(
        {.to = bytes_on_host(to),
         .from = bytes_on_device(from.array->address + from.bytes.begin, std::ssize(to))});
    return;
  }
  for_each_part(from, [&](const DeviceRange& part, std::int64_t done) {
    const auto scratch = pass_through_scratch(part, Way::to_scratch);
    ops.push_back({.to = bytes_on_host(to.subspan(done, part.bytes.size())),
                   .from = bytes_on_device(scratch, part.bytes.size())});
  });
}

void DeviceQueue::to_device(std::span<const std::byte> from, const DeviceRange& to) {
  auto& ops = work_[to.array->device].ops;
  if (to.array->is_contiguous()) {
    ops.push_back({.to = bytes_on_device(to.array->address + to.bytes.begin, std::ssize(from)),
                   .from = bytes_on_host(from)});
    return;
  }
  for_each_part(to, [&](const DeviceRange& part, std::int64_t done) {
    const auto before = std::ssize(ops);
    const auto scratch = pass_through_scratch(part, Way::from_scratch);
    ops.insert(ops.begin() + before,
               {.to = bytes_on_device(scratch, part.bytes.size()),
                .from = bytes_on_host(from.subspan(done, part.bytes.size()))});
  });
}

std::int64_t DeviceQueue::pass_through_scratch(const DeviceRange& range, Way way) {
  const DeviceArray& array = *range.array;
  Work& work = work_[array.device];
  if (!work.gathered.owner) work.gathered = array.device->allocate(lane_, gather_bytes);
  const auto add = [&](MemoryView live, MemoryView packed) {
    // Of an expanded tensor's elements in one place, the last is written, as on the host.
    for (std::size_t axis = 0; way == Way::from_scratch && axis < live.shape.size(); ++axis) {
      if (live.strides[axis] != 0) continue;
      packed.address += (packed.shape[axis] - 1) * packed.strides[axis] * packed.word_bytes;
      live.shape[axis] = packed.shape[axis] = 1;
    }
    if (way == Way::to_scratch) std::swap(live, packed);
    work.ops.push_back({.to = std::move(live), .from = std::move(packed)});
  };
  std::int64_t place = work.gathered.address;
  if (array.is_contiguous()) {
    add(bytes_on_device(array.address + range.bytes.begin, range.bytes.size()),
        bytes_on_device(place, range.bytes.size()));
    return place;
  }
  const auto size = array.element_bytes;
  const Range elements{(array.skip_bytes + range.bytes.begin) / size,
                       (array.skip_bytes + range.bytes.end) / size};
  for (const Box& box : boxes_of({whole_box(array.shape), elements})) {
    std::int64_t corner = array.address;
    for (std::size_t axis = 0; axis < box.offset.size(); ++axis)
      corner += box.offset[axis] * array.strides[axis] * size;
    add(view_of(corner, size, box.shape, array.strides),
        view_of(place, size, box.shape, row_major_strides(box.shape)));
    place += volume(box.shape) * size;
  }
  return work.gathered.address;
}

bool DeviceQueue::folds_in_place(const DeviceRange& range) {
  const auto address = range.array->address + range.bytes.begin;
  return range.array->is_contiguous() && address % Fold::word_bytes_of(range.bytes.size()) == 0;
}

void DeviceQueue::fold(const DeviceRange& range, std::span<const Fold> folds,
                       std::span<std::byte> sums) {
  Device& device = *range.array->device;
  const auto address = folds_in_place(range) ? range.array->address + range.bytes.begin
                                             : pass_through_scratch(range, Way::to_scratch);
  for (const Fold& fold : folds) {
    const auto room = room_for_sums(device, sums.first(fold.room_bytes()));
    work_[&device].ops.push_back(
        {DeviceOp::Kind::sum_rows,
         {false, room, fold.word_bytes, {fold.width}, {1}},
         {false, address, fold.word_bytes, {fold.rows, fold.width}, {fold.stride, 1}}});
    sums = sums.subspan(fold.room_bytes());
  }
}

/// Sums that follow each other on the host go there in one copy.
std::int64_t DeviceQueue::room_for_sums(Device& device, std::span<std::byte> on_host) {
  Work& work = work_[&device];
  if (!work.sums.owner) work.sums = device.allocate(lane_, sums_bytes);
  auto& waiting = work.sums_on_host;
  if (waiting.data() + waiting.size() != on_host.data() ||
      std::ssize(waiting) + std::ssize(on_host) > sums_bytes) {
    fetch_sums(work);
    waiting = on_host.first(0);
  }
  const auto room = work.sums.address + std::ssize(waiting);
  waiting = {waiting.data(), waiting.size() + on_host.size()};
  return room;
}

void DeviceQueue::fetch_sums(Work& work) {
  const auto waiting = std::exchange(work.sums_on_host, {});
  if (waiting.empty()) return;
  work.ops.push_back({.to = bytes_on_host(waiting),
                      .from = bytes_on_device(work.sums.address, std::ssize(waiting))});
}

void DeviceQueue::raise(Device& device, std::span<std::byte> flag) {
  word_of(flag, 0) = 1;
  word_of(flag, 1) = 0;
  Work& work = work_[&device];
  fetch_sums(work);
  if (!work.sums.owner) work.sums = device.allocate(lane_, sums_bytes);
  const MemoryView on_device = bytes_on_device(work.sums.address, 8);
  work.ops.push_back({.to = on_device, .from = bytes_on_host(flag.first(8))});
  work.ops.push_back({.to = bytes_on_host(flag.subspan(8, 8)), .from = on_device});
}

bool DeviceQueue::is_raised(std::span<std::byte> flag) { return word_of(flag, 1) == 1; }

void DeviceQueue::submit() {
  for (auto& [device, work] : work_) {
    fetch_sums(work);
    if (!work.ops.empty()) device->run(lane_, std::exchange(work.ops, {}));
  }
}

Mark DeviceQueue::mark() {
  FirstError failure;
  failure.attempt([&] { submit(); });
  Mark end;
  for (const auto& [device, work] : work_) end.add(*device, lane_);
  if (!failure.get()) return end;
  end.wait_or_give_up();  // Some of the work may be running, and its memory is about to go.
  throw Error(*failure.get());
}

}  // namespace shardkeep
