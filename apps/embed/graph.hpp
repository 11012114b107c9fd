#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "settings.hpp"

namespace embed {

struct Edge {
  std::int64_t head = 0;
  std::int64_t relation = 0;
  std::int64_t tail = 0;
};

/// Names by row, each followed by a newline. They are stored like this.
struct Vocabulary {
  std::string entities;
  std::string relations;
};

/// Every rank has all of it.
struct Graph {
  Vocabulary names;
  std::string columns;       ///< What each column of its file was taken for.
  std::uint64_t digest = 0;  ///< Of all edges by their rows, in any order. Runs store it.
  std::int64_t entities = 0;
  std::int64_t relations = 0;
  std::vector<Edge> edges;
  std::vector<Edge> held_out;
};

/// The `known` names keep their rows, and new ones come after them.
[[nodiscard]] Graph load_graph(const Settings& settings, const Vocabulary& known);

/// Mixes numbers into one that looks random. All randomness comes from it, so none is state.
[[nodiscard]] constexpr std::uint64_t mix(std::uint64_t one, std::uint64_t other) {
  std::uint64_t value = one * 0x9E3779B97F4A7C15 + other + 1;
  for (int round = 0; round < 3; ++round) value = (value ^ (value >> 29)) * 0xD6E8FEB86659FD93;
  return value ^ (value >> 32);
}

}  // namespace embed
