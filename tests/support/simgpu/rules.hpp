// The counts, and the states in which a device refuses calls: a graph capture, and a failure.
#pragma once

#include <c10/util/Exception.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <string>

#include "simgpu.hpp"

namespace simgpu {

inline std::array<std::atomic<std::int64_t>, number_of_counts> counted;

inline std::atomic<bool> has_failed = false;
inline std::atomic<bool> is_any_thread_capturing = false;
inline std::atomic<int> captures_begun = 0;
inline thread_local bool is_this_thread_capturing = false;

inline void count_violation(const std::string& what) {
  ++counted[violations];
  std::fprintf(stderr, "simgpu: %s\n", what.c_str());
}

[[noreturn]] inline void throw_violation(const std::string& what) {
  count_violation(what);
  C10_THROW_ERROR(Error, what);
}

inline void refuse_in_capture(const char* call) {
  if (is_any_thread_capturing) throw_violation(std::string(call) + " during a graph capture");
}

inline void refuse_after_failure() { TORCH_CHECK(!has_failed, "the device has failed"); }

inline void check_query() {
  refuse_in_capture("a query of an event or a stream");
  refuse_after_failure();
}

inline void count_host_wait() {
  refuse_in_capture("a wait on the host");
  refuse_after_failure();
  ++counted[host_waits];
}

}  // namespace simgpu
