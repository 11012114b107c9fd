#pragma once

#include <ATen/core/Generator.h>

#include <string>

#include <shardkeep/random.hpp>

namespace shardkeep {

/// `state.add("rng", sk::rng())`: LibTorch's default generators, for the CPU, the current device,
/// and each device that the state is on.
[[nodiscard]] Component rng(std::string id = {});

/// A generator of your own.
[[nodiscard]] Component rng(at::Generator generator, std::string id = {});

}  // namespace shardkeep
