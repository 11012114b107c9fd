#include "base/write_watch.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

namespace shardkeep {
namespace {

// The headers of older systems lack most of this.
template <std::size_t Words>
using Request = std::array<std::uint64_t, Words>;
constexpr int user_mode_only = 1;
constexpr std::uint64_t api = 0xAA;
constexpr std::uint64_t feature_unpopulated = 1 << 13;
constexpr std::uint64_t feature_async = 1 << 15;
constexpr std::uint64_t register_for_writes = 2;
constexpr std::uint64_t mode_protect = 1;
constexpr auto call_api = _IOWR(api, 0x3F, Request<3>);
constexpr auto call_register = _IOWR(api, 0x00, Request<4>);
constexpr auto call_unregister = _IOR(api, 0x01, Request<2>);
constexpr auto call_protect = _IOWR(api, 0x06, Request<3>);
constexpr std::uint64_t still_protected = std::uint64_t{1} << 57;

/// Each splits a mapping in three, and a process may have about 65,000.
constexpr std::size_t max_ranges = 8192;
/// Remembering less than this is quicker than the system calls.
constexpr std::size_t least_protected_bytes = 32 << 10;

std::size_t page_bytes() { return ::sysconf(_SC_PAGESIZE); }

std::uint64_t address_of(WriteWatch::Memory memory) {
  return reinterpret_cast<std::uintptr_t>(memory.data());
}

struct Parts {
  WriteWatch::Memory pages{};
  std::array<WriteWatch::Memory, 2> ends;
};

Parts parts_of(WriteWatch::Memory memory) {
  if (memory.size() < least_protected_bytes + 2 * page_bytes()) return {.ends = {memory, {}}};
  const std::size_t head = -address_of(memory) % page_bytes();
  const std::size_t tail = (memory.size() - head) % page_bytes();
  return {memory.subspan(head, memory.size() - head - tail),
          {memory.first(head), memory.last(tail)}};
}

}  // namespace

std::unique_ptr<WriteWatch> WriteWatch::start(std::vector<Memory> watched) {
  auto watch = std::make_unique<WriteWatch>(std::move(watched));
  return watch->protect() ? std::move(watch) : nullptr;
}

WriteWatch::WriteWatch(std::vector<Memory> watched) : watched_(std::move(watched)) {
  for (const Memory memory : watched_) {
    for (const Memory end : parts_of(memory).ends)
      ends_.insert(ends_.end(), end.begin(), end.end());
  }
}

bool WriteWatch::protect() {
  for (const Memory memory : watched_) {
    const Memory pages = parts_of(memory).pages;
    if (pages.empty()) continue;
    if (registered_.empty()) {
      faults_ = static_cast<int>(::syscall(SYS_userfaultfd, O_CLOEXEC | user_mode_only));
      page_map_ = ::open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
      Request<3> wanted{api, feature_unpopulated | feature_async};
      if (::ioctl(faults_, call_api, &wanted) != 0) return false;
    }
    Request<4> range{address_of(pages), pages.size(), register_for_writes};
    if (registered_.size() == max_ranges || ::ioctl(faults_, call_register, &range) != 0)
      return false;
    registered_.push_back(pages);
    range[2] = mode_protect;
    if (::ioctl(faults_, call_protect, &range) != 0) return false;
  }
  return registered_.empty() || is_unwritten(registered_[0].first(page_bytes()));
}

WriteWatch::~WriteWatch() {
  // Closing would not do, since a forked child may have the descriptor too.
  for (const Memory pages : registered_) {
    Request<2> range{address_of(pages), pages.size()};
    ::ioctl(faults_, call_unregister, &range);
  }
  for (const int descriptor : {faults_, page_map_}) {
    if (descriptor >= 0) ::close(descriptor);
  }
}

bool WriteWatch::is_unwritten(Memory pages) const {
  if (pages.empty()) return true;
  std::vector<std::uint64_t> entries(pages.size() / page_bytes());
  const auto bytes = std::ssize(entries) * 8;
  const auto offset = static_cast<off_t>(address_of(pages) / page_bytes() * 8);
  return ::pread(page_map_, entries.data(), bytes, offset) == bytes &&
         std::ranges::all_of(entries, [](auto entry) { return (entry & still_protected) != 0; });
}

std::optional<std::size_t> WriteWatch::first_written() const {
  std::size_t at = 0;
  for (std::size_t i = 0; i < watched_.size(); ++i) {
    const auto [pages, ends] = parts_of(watched_[i]);
    for (const Memory end : ends) {
      if (!end.empty() && std::memcmp(end.data(), &ends_[at], end.size()) != 0) return i;
      at += end.size();
    }
    if (!is_unwritten(pages)) return i;
  }
  return std::nullopt;
}

}  // namespace shardkeep
