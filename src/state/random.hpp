#pragma once

#include "state/walker.hpp"

namespace shardkeep {

/// Several random streams that are stored as one value, and may be seeded in different ways.
struct Streams {
  Json current;
  /// Where each lies in that value, as a JSON pointer.
  std::vector<std::string> parts;
  /// It may get a value that has only some of the parts.
  std::function<void(const Json&)> load;
  std::function<void(const std::string& part, std::uint64_t seed)> reseed;
};

void declare_streams(StateWalker& walker, const std::string& id, Streams streams);

}  // namespace shardkeep
