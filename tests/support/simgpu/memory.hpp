// The allocators of device memory, whose addresses fault on the host, and of pinned memory.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Storage.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <vector>

#include "streams.hpp"

namespace simgpu {

/// Addresses for all devices, or for pinned memory. A page takes memory once it is written.
inline constexpr std::size_t arena_bytes = std::size_t{1} << 38;

inline char* map_arena(int protection) {
  void* address =
      ::mmap(nullptr, arena_bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  TORCH_CHECK(address != MAP_FAILED, "the simulator could not reserve its addresses");
  return static_cast<char*>(address);
}

/// Hands out blocks of an arena. A freed block is reused at once on its own stream, if the other
/// streams that were noted as using it have passed the point where it was freed.
class BlockCache {
 public:
  explicit BlockCache(int protection) : arena_(map_arena(protection)) {}

  char* arena() const { return arena_; }
  bool holds(const void* address) const {
    return address >= arena_ && address < arena_ + arena_bytes;
  }
  std::size_t reserved_bytes() {
    const std::scoped_lock lock(mutex_);
    return reserved_bytes_;
  }

  void* take(std::size_t bytes, Queue* home, int device) {
    const std::scoped_lock lock(mutex_);
    char* address = take_idle(bytes, home);
    if (address == nullptr) {
      TORCH_CHECK_WITH(OutOfMemoryError, bytes <= arena_bytes - reserved_bytes_, "out of memory");
      address = arena_ + std::exchange(reserved_bytes_, reserved_bytes_ + bytes);
    }
    blocks_[address] = {bytes, home, device, {}, {}};
    return address;
  }

  /// Returns the block's size.
  std::size_t give_back(void* address) {
    const std::scoped_lock lock(mutex_);
    Block& block = blocks_.at(static_cast<char*>(address));
    for (Queue* queue : block.uses) block.marks.push_back(queue->mark());
    idle_.emplace(std::pair(block.home, block.bytes), static_cast<char*>(address));
    return block.bytes;
  }

  void note_use(const void* address, Queue& queue) {
    if (!holds(address)) return;
    const std::scoped_lock lock(mutex_);
    auto& uses = block_at(address).uses;
    if (std::ranges::find(uses, &queue) == uses.end()) uses.push_back(&queue);
  }

  int device_of(const void* address) {
    TORCH_CHECK(holds(address), "the address is not on a device");
    const std::scoped_lock lock(mutex_);
    return block_at(address).device;
  }

 private:
  struct Block {
    std::size_t bytes = 0;
    Queue* home = nullptr;
    int device = 0;
    std::vector<Queue*> uses;
    std::vector<Mark> marks;
  };

  char* take_idle(std::size_t bytes, Queue* home) {
    for (auto [one, end] = idle_.equal_range({home, bytes}); one != end; ++one) {
      if (std::ranges::all_of(blocks_[one->second].marks, &Mark::is_passed)) {
        return idle_.extract(one).mapped();
      }
    }
    return nullptr;
  }

  Block& block_at(const void* address) {
    TORCH_CHECK(address < arena_ + reserved_bytes_, "the address was never allocated");
    return std::prev(blocks_.upper_bound(static_cast<const char*>(address)))->second;
  }

  char* const arena_;
  std::mutex mutex_;  ///< Guards the members below.
  std::size_t reserved_bytes_ = 0;
  std::map<const char*, Block> blocks_;
  std::multimap<std::pair<Queue*, std::size_t>, char*> idle_;
};

inline BlockCache& device_blocks = *new BlockCache(PROT_NONE);
inline BlockCache& pinned_blocks = *new BlockCache(PROT_READ | PROT_WRITE);
inline char* const device_memory = map_arena(PROT_READ | PROT_WRITE);

/// Where the bytes of a device address really are.
inline void* backing(const void* address) {
  if (address == nullptr) return nullptr;
  return device_memory + (static_cast<const char*>(address) - device_blocks.arena());
}

struct DeviceAllocator final : c10::Allocator {
  static void release(void* address) {
    if (address != nullptr) counted[device_bytes] -= device_blocks.give_back(address);
  }

  c10::DataPtr allocate(std::size_t bytes) override {
    const c10::Device device(device_type, current_device());
    if (bytes == 0) return {nullptr, nullptr, release, device};
    bytes = (bytes + 511) / 512 * 512;
    void* address = device_blocks.take(bytes, &current_queue(device.index()), device.index());
    const std::int64_t in_use = counted[device_bytes] += bytes;
    std::int64_t peak = counted[peak_device_bytes];
    while (peak < in_use && !counted[peak_device_bytes].compare_exchange_weak(peak, in_use)) {
    }
    return {address, address, release, device};
  }

  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    drain(current_queue(current_device()));
    std::memcpy(backing(to), backing(from), bytes);
  }
};

/// As PyTorch's does, it rounds up to a power of two, and keeps what is freed.
struct PinnedAllocator final : c10::Allocator {
  static void release(void* address) { pinned_blocks.give_back(address); }

  c10::DataPtr allocate(std::size_t bytes) override {
    refuse_in_capture("an allocation of pinned memory");
    void* address = pinned_blocks.take(std::bit_ceil(std::max<std::size_t>(bytes, 64)), nullptr, 0);
    counted[pinned_bytes] = pinned_blocks.reserved_bytes();
    return {address, address, release, c10::kCPU};
  }

  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    std::memcpy(to, from, bytes);
  }
};

inline DeviceAllocator& device_allocator = *new DeviceAllocator;
inline PinnedAllocator& pinned_allocator = *new PinnedAllocator;

inline void resize_storage(const c10::Storage& storage, std::size_t bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  const c10::DeviceGuard guard(storage.device());
  c10::DataPtr fresh = device_allocator.allocate(bytes);
  if (const auto kept = std::min(bytes, storage.nbytes()); kept > 0) {
    const Cost cost = cost_of_kernel(2 * kept);
    Queue::Work move = [to = backing(fresh.get()), from = backing(storage.data()), kept] {
      std::memcpy(to, from, kept);
    };
    current_queue(current_device()).give(cost.time, cost.is_really_done ? move : nullptr);
  }
  storage.set_data_ptr_noswap(std::move(fresh));
  storage.set_nbytes(bytes);
}

}  // namespace simgpu
