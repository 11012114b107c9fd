// How the CLI prints. Text from a checkpoint is escaped, so that a terminal only shows it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <shardkeep/shardkeep.hpp>

namespace cli {

namespace sk = shardkeep;

[[nodiscard]] std::string size_text(std::int64_t bytes);
/// In UTC, as in 2030-01-31T23:59:59Z.
[[nodiscard]] std::string time_text(double seconds);
/// On one line, with numbers rounded.
[[nodiscard]] std::string metrics_text(const sk::Json& metrics);

using Row = std::vector<std::string>;
void print_table(const std::vector<Row>& rows);
void print_json(const sk::Json& value);

/// Draws a bar on standard error if that is a terminal and there is much to read.
[[nodiscard]] sk::Progress progress_bar(const std::string& label);

}  // namespace cli
