// JSON as it is stored: strict, so that any parser reads it, and lossless. See docs/format.md.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <shardkeep/json.hpp>

namespace shardkeep {

/// How deep a user's value may nest. Stored documents may add a few levels of their own.
inline constexpr int max_json_depth = 100;

/// Parses stored text. Anything wrong with it is `damaged`.
[[nodiscard]] Json parse_json(std::string_view text);

/// The length of `to_text`, with each float taken at its longest. It refuses what `encode` does,
/// and copies nothing.
[[nodiscard]] std::int64_t text_bytes(const Json& value);
[[nodiscard]] std::string to_text(const Json& value);
[[nodiscard]] inline Json from_text(std::string_view text) { return decode(parse_json(text)); }

/// A stored integer within [low, high]. Anything else is `damaged`.
[[nodiscard]] std::int64_t integer_in(const Json& value, std::int64_t low, std::int64_t high);

}  // namespace shardkeep
