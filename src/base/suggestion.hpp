#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace shardkeep {

/// The end of a message about a name that is unknown, as in `; did you mean "verify"?`. It is empty
/// if none of `known` is near enough to have been meant.
[[nodiscard]] std::string suggestion(std::string_view typed, const std::vector<std::string>& known);

}  // namespace shardkeep
