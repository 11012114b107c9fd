// The accelerator of these tests: LibTorch's own if it has one, and otherwise the simulator.
#pragma once

#include <ATen/DeviceAccelerator.h>
#include <dlfcn.h>

#include "support/simgpu/simgpu.hpp"
#include "torch/support.hpp"

namespace test {

/// Null on a real accelerator.
inline void* simulator() {
  static void* const library = [] {
    if (at::getAccelerator() && at::accelerator::deviceCount() > 0)
      return static_cast<void*>(nullptr);
    void* loaded = ::dlopen(SIMULATOR, RTLD_NOW);
    REQUIRE(loaded != nullptr);
    return loaded;
  }();
  return library;
}

#define SIMULATED(function) reinterpret_cast<decltype(&(function))>(::dlsym(simulator(), #function))

/// The last one. The tests never make it current, so a careless call makes a context on the first.
inline torch::Device accelerator() {
  (void)simulator();
  return {at::getAccelerator().value(),
          static_cast<torch::DeviceIndex>(at::accelerator::deviceCount() - 1)};
}

/// Queues work on the current stream that takes a while.
inline void keep_busy() {
  const c10::DeviceGuard guard(accelerator());
  if (simulator() != nullptr) return SIMULATED(sim_keep_busy)(0.3);
  const auto matrix = torch::zeros({8192, 8192}, accelerator());
  for (int i = 0; i < 16; ++i) (void)matrix.mm(matrix);
}

inline bool is_busy() { return !at::accelerator::getCurrentStream(accelerator().index()).query(); }

}  // namespace test
