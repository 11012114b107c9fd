// Host memory that the program has registered with the driver.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <map>

#include "memory.hpp"

namespace simgpu {

/// The values of CUDA's `CUresult`.
enum DriverResult : int {
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  invalid_context = 201,
  already_registered = 712,
  not_registered = 713,
  launch_failed = 719,
  capture_unsupported = 900
};

class Registry {
 public:
  void refuse(bool on) { refuses_ = on; }

  DriverResult add(char* address, std::size_t bytes) {
    if (const DriverResult refusal = check_call("a registration")) return refusal;
    if (has_failed) return launch_failed;
    if (refuses_) return out_of_memory;
    if (bytes == 0 || !is_mapped(address, bytes)) return invalid_value;
    const std::scoped_lock lock(mutex_);
    const auto next = ranges_.lower_bound(address);
    if (pinned_blocks.holds(address) || range_at(address) != nullptr ||
        (next != ranges_.end() && next->first < address + bytes)) {
      return already_registered;
    }
    ranges_[address].end = address + bytes;
    counted[registered_bytes] += bytes;
    ++counted[registrations];
    return success;
  }

  DriverResult remove(char* address) {
    if (const DriverResult refusal = check_call("an unregistration")) return refusal;
    const std::scoped_lock lock(mutex_);
    const auto node = ranges_.extract(address);
    if (node.empty()) return not_registered;
    const std::size_t bytes = node.mapped().end - address;
    counted[registered_bytes] -= bytes;
    if (!is_mapped(address, bytes)) count_violation("memory was unmapped while it was registered");
    if (has_failed) return launch_failed;
    const auto is_over = [](const auto& copy) { return copy.second.is_passed(); };
    if (!std::ranges::all_of(node.mapped().last_copies, is_over)) {
      count_violation("memory was unregistered while a queued copy uses it");
    }
    return success;
  }

  bool holds(const void* address) {
    const std::scoped_lock lock(mutex_);
    return range_at(address) != nullptr;
  }

  /// As `holds`, but throws if the copy starts in a range and leaves it, which CUDA refuses.
  bool holds_copy(const void* address, std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    const Range* range = range_at(address);
    if (range != nullptr && static_cast<const char*>(address) + bytes > range->end) {
      throw_violation("a copy crosses the end of a registered range");
    }
    return range != nullptr;
  }

  /// Notes that the last work of `queue` is a copy to or from `address`.
  void note_copy(const void* address, Queue& queue) {
    const std::scoped_lock lock(mutex_);
    if (Range* range = range_at(address)) range->last_copies[&queue] = queue.mark();
  }

 private:
  struct Range {
    const char* end = nullptr;
    std::map<Queue*, Mark> last_copies;
  };

  static DriverResult check_call(const std::string& call) {
    if (is_any_thread_capturing) {
      count_violation(call + " during a graph capture");
      return capture_unsupported;
    }
    return has_context(current_device()) ? success : invalid_context;
  }

  static bool is_mapped(char* address, std::size_t bytes) {
    const std::size_t into_page = reinterpret_cast<std::uintptr_t>(address) % ::getpagesize();
    return ::msync(address - into_page, into_page + bytes, MS_ASYNC) == 0;
  }

  Range* range_at(const void* address) {
    auto found = ranges_.upper_bound(static_cast<const char*>(address));
    if (found == ranges_.begin()) return nullptr;
    --found;
    return address < found->second.end ? &found->second : nullptr;
  }

  std::atomic<bool> refuses_ = false;
  std::mutex mutex_;  ///< Guards `ranges_`.
  std::map<const char*, Range> ranges_;
};

inline Registry& registry = *new Registry;

}  // namespace simgpu
