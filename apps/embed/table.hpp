// Reads a text file as rows of fields.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "settings.hpp"

namespace embed {

using Row = std::vector<std::string>;
using RowTest = std::function<bool(const Row&)>;
using RowSink = std::function<void(std::int64_t line, const Row&)>;

/// Gives `sink` each row that is not empty, without the blanks around its fields. All rows have as
/// many fields. Comments are skipped, but for one at the top that `is_header`, which comes first.
/// Returns the separator.
char read_table(const EdgeFile& file, const RowTest& is_header, const RowSink& sink);

/// Throws `misuse`.
[[noreturn]] void refuse_line(std::int64_t line, std::string_view cause);

}  // namespace embed
