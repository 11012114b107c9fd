#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <shardkeep/error.hpp>

namespace shardkeep {

[[nodiscard]] bool is_utf8(std::string_view text);

/// Like `printable`, and keeps the newlines.
[[nodiscard]] std::string printable_lines(std::string_view text);

/// Whether `text` fits `pattern`, in which `*` matches anything.
[[nodiscard]] bool matches(std::string_view pattern, std::string_view text);

/// The whole text as a decimal integer, or nothing.
[[nodiscard]] std::optional<std::int64_t> parse_integer(std::string_view text);

/// As in `1.4 GiB`.
[[nodiscard]] std::string size_text(std::int64_t bytes);
/// As in `545.0 MiB/s`.
[[nodiscard]] std::string rate_text(std::int64_t bytes, double seconds);
/// As in `1 version` and `2 versions`.
[[nodiscard]] std::string count_text(std::int64_t count, std::string_view noun);

/// One indented line for each item, each after a newline.
[[nodiscard]] std::string bullets(const std::vector<std::string>& items);

}  // namespace shardkeep
