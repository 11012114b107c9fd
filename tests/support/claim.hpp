// A save's first change to the run is to claim its folder, and all ranks' I/O threads wait for
// that. These switches hold it back, or fail it.
#pragma once

#include <atomic>

namespace test {

inline std::atomic<bool> holding_back = false;
inline std::atomic<bool> mkdir_fails = false;

}  // namespace test
