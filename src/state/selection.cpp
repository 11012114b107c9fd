#include "state/selection.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace shardkeep {

bool is_left_out(const Load& load, const std::string& component) {
  return std::ranges::count(load.leave_out, component) > 0;
}

bool is_skipped(const Load& load, const TensorKey& key) {
  return std::ranges::any_of(load.skip, [&](const std::string& pattern) {
    return matches(pattern, key.component + "/" + key.name);
  });
}

}  // namespace shardkeep
