// JSON as Python writes it, with NaN and infinities as bare words.
#pragma once

#include <string>
#include <string_view>

#include <shardkeep/json.hpp>

namespace shardkeep {

[[nodiscard]] Json parse_python_json(std::string_view text);
[[nodiscard]] std::string python_json(const Json& value, int indent);

}  // namespace shardkeep
