#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <new>
#include <span>
#include <utility>

namespace shardkeep {

/// Page-aligned scratch memory that only grows. Reusing it matters: a copy into fresh pages takes
/// ten times as long. Pages that are never touched cost nothing.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Buffer&& other) noexcept : memory_(std::exchange(other.memory_, {})) {}
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(memory_, other.memory_);
    return *this;
  }
  ~Buffer() {
    if (!memory_.empty()) ::munmap(memory_.data(), memory_.size());
  }

  /// The first `bytes` bytes. Growing discards the contents.
  std::span<std::byte> get(std::int64_t bytes) {
    if (bytes > std::ssize(memory_)) {
      *this = Buffer();
      void* start =
          ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (start == MAP_FAILED) throw std::bad_alloc();
      ::madvise(start, bytes, MADV_HUGEPAGE);
      memory_ = {static_cast<std::byte*>(start), static_cast<std::size_t>(bytes)};
    }
    return memory_.first(bytes);
  }

 private:
  std::span<std::byte> memory_;
};

[[nodiscard]] constexpr std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

}  // namespace shardkeep
