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
  bool is_chosen = false;  ///< By the user, and so beyond doubt.
  bool is_guess = false;   ///< Nothing names the relation, so the values must bear it out.
  bool has_twins = false;  ///< Two columns are named like the head, or two like the tail.

  /// `header` may be empty.
  [[nodiscard]] std::string describe(const Row& header, std::size_t width) const;
};

/// Whether the word is a usual name for a column.
[[nodiscard]] bool is_usual_name(const std::string& word);
/// By a header that has usual names for the head and the tail. Empty for any other row.
[[nodiscard]] std::optional<Columns> columns_named_in(const Row& header);
/// By `--columns`. Empty if the row lacks one of the names or numbers.
[[nodiscard]] std::optional<Columns> columns_chosen_in(const Row& row, const Row& choice);
[[nodiscard]] bool is_whole_number(std::string_view text);

}  // namespace embed
