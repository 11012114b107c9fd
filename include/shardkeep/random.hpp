/// @file
/// Random streams are per rank. When the rank count changes, the ranks that survive keep theirs. A
/// new rank that is seeded like others goes on like them, and any other gets a stream that follows
/// from the checkpoint. Give an `id` to key the stream by that and not by the rank; ranks with the
/// same id share one.
#pragma once

#include <cstdint>
#include <functional>
#include <locale>
#include <random>
#include <sstream>
#include <string>
#include <vector>

#include <shardkeep/error.hpp>
#include <shardkeep/state.hpp>

namespace shardkeep {

/// Declares a random stream of any kind. `reseed` is called for a new rank that follows no other.
void declare_stream(Entries& entries, const std::string& id, Json current,
                    std::function<void(const Json&)> load,
                    std::function<void(std::uint64_t seed)> reseed);

namespace detail {
/// Calls `rest` as a part of this component, once all have been walked. It gets the indices of the
/// devices that the state's tensors are on, in rising order.
void after_walk(Entries& entries, std::function<void(Entries&, const std::vector<int>&)> rest);
}  // namespace detail

/// `state.add("engine", sk::rng(engine))`, for a standard C++ engine.
template <std::uniform_random_bit_generator Engine>
[[nodiscard]] Component rng(Engine& engine, std::string id = {}) {
  return [&engine, id = std::move(id)](Entries& entries) {
    std::ostringstream out;
    out.imbue(std::locale::classic());
    out << engine;
    const auto load = [&engine](const Json& stored) {
      std::istringstream in(stored.at("engine").get<std::string>());
      in.imbue(std::locale::classic());
      Engine loaded = engine;
      if (std::string rest; !(in >> std::ws >> loaded) || in >> rest) {
        throw Error(ErrorKind::mismatch, "it was saved from another type of engine");
      }
      engine = loaded;
    };
    declare_stream(entries, id, {{"engine", out.str()}}, load, [&engine](std::uint64_t seed) {
      std::seed_seq seeds{seed & 0xffffffff, seed >> 32};
      engine.seed(seeds);
    });
  };
}

}  // namespace shardkeep
