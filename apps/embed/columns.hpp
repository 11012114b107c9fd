// Which column of an edge list is which.
#pragma once

#include <optional>

#include "table.hpp"

namespace embed {

struct Columns {
  std::size_t head = 0;
  std::optional<std::size_t> relation{};
  std::size_t tail = 1;
  /// Other columns that may be the relation, and so must be empty.
  std::vector<std::size_t> rivals{};

  /// `header` may be empty.
  [[nodiscard]] std::string describe(const Row& header, std::size_t width) const;
};

/// Whether the row has usual names for the head and the tail.
[[nodiscard]] bool is_known_header(const Row& row);
[[nodiscard]] bool has_only_usual_names(const Row& row);
/// By a known header. Empty if it has two names for one role.
[[nodiscard]] std::optional<Columns> columns_named_in(const Row& header);
/// By `--columns`. Empty if the row lacks one of the names or numbers, or has a name twice.
[[nodiscard]] std::optional<Columns> columns_chosen_in(const Row& row, const Row& choice);
/// Not a number, a date, a truth value or NetworkX's dict of attributes.
[[nodiscard]] bool is_word(std::string_view text);
[[nodiscard]] bool is_whole_number(std::string_view text);

}  // namespace embed
