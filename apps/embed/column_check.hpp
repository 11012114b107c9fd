// Watches the values of a list, for what speaks against the way it is read.
#pragma once

#include <array>
#include <unordered_set>

#include "columns.hpp"

namespace embed {

class ColumnCheck {
 public:
  void add(const Row& row, const Columns& columns);
  /// Whether the first row is unlike all the others, as a header is.
  [[nodiscard]] bool starts_with_header() const;
  /// Why the guess is in doubt, or null.
  [[nodiscard]] const char* doubt(const Columns& columns) const;

 private:
  struct Values {
    std::unordered_set<std::string> distinct;  // Up to a limit.
    std::int64_t numbers = 0;                  // Or dates.
    std::int64_t measures = 0;                 // Fractions, dates and times, which are no one's id.
    std::int64_t with_digits = 0;
  };

  /// A few values may be missing, and be spelt in any way.
  [[nodiscard]] bool is_most(std::int64_t count) const { return 10 * count >= 9 * rows_; }
  [[nodiscard]] const char* doubt_of_three() const;

  std::int64_t rows_ = 0;
  std::array<Values, 3> values_;  // Of head, relation and tail.
  bool first_ends_stand_out_ = false;
  std::vector<bool> first_stands_out_;  // By column: it has a word there, and all others a number.
};

}  // namespace embed
