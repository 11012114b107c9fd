// How the CLI prints. Text from a checkpoint is escaped, so that a terminal only shows it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include <shardkeep/shardkeep.hpp>

#include "base/text.hpp"

namespace cli {

namespace sk = shardkeep;

using sk::size_text;

/// A manifest can claim more bytes than a number holds.
inline void add_bytes(std::int64_t& total, std::int64_t bytes) {
  total += std::min(bytes, (std::int64_t{1} << 61) - total);
}

/// In UTC, as in 2030-01-31T23:59:59Z.
[[nodiscard]] std::string time_text(double seconds);
/// On one line, with numbers rounded.
[[nodiscard]] std::string metrics_text(const sk::Json& metrics);
/// With `...` in place of what does not fit.
[[nodiscard]] std::string shortened(const std::string& text, std::size_t most_columns);

[[nodiscard]] sk::Json json_or_null(const std::optional<std::int64_t>& value);
[[nodiscard]] sk::Json json_or_null(const std::string& text);

using Row = std::vector<std::string>;
void print_table(const std::vector<Row>& rows);
void print_json(const sk::Json& value);

}  // namespace cli
