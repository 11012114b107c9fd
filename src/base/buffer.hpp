#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <new>
#include <span>
#include <utility>

namespace shardkeep {

[[nodiscard]] constexpr std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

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
      // It starts on a huge page: a disk takes only so many separate pages in one request.
      constexpr std::int64_t huge_bytes = 2 << 20;
      void* mapping = ::mmap(nullptr, bytes + huge_bytes, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (mapping == MAP_FAILED) throw std::bad_alloc();
      const auto lead = -reinterpret_cast<std::uintptr_t>(mapping) % huge_bytes;
      memory_ = {static_cast<std::byte*>(mapping) + lead, static_cast<std::size_t>(bytes)};
      if (lead > 0) ::munmap(mapping, lead);
      ::munmap(memory_.data() + round_up(bytes, ::getpagesize()), huge_bytes - lead);
      ::madvise(memory_.data(), bytes, MADV_HUGEPAGE);
    }
    return memory_.first(bytes);
  }

  /// The same for memory that is filled anew at each use, which a forked child finds zeroed. Were
  /// it shared, the next use would fault on every page, and the child would keep the old pages.
  std::span<std::byte> get_unshared(std::int64_t bytes) {
    const auto memory = get(bytes);
    ::madvise(memory_.data(), memory_.size(), MADV_WIPEONFORK);
    return memory;
  }

 private:
  std::span<std::byte> memory_;
};

}  // namespace shardkeep
