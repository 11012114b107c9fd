#include "column_check.hpp"

#include <algorithm>

namespace embed {
namespace {

bool has_digit(std::string_view text) {
  return text.find_first_of("0123456789") != std::string_view::npos;
}

/// A number, a date, or NetworkX's dict of attributes.
bool is_quantity(std::string_view text) {
  return text.starts_with('{') ||
         (text.find_first_of("0123456789+-.") == 0 && has_digit(text) &&
          text.find_first_not_of("0123456789+-.,:/eETZUC ") == std::string_view::npos);
}

}  // namespace

void ColumnCheck::add(const Row& row, const Columns& columns) {
  const bool is_first = rows_++ == 0;
  const int with_digits = int{has_digit(row[columns.head])} + int{has_digit(row[columns.tail])};
  first_ends_stand_out_ = is_first ? with_digits == 0 : first_ends_stand_out_ && with_digits == 2;
  if (is_first) first_stands_out_.assign(row.size(), true);
  for (std::size_t i = 0; i < first_stands_out_.size(); ++i) {
    // A name may well be a word among numbers, but a value that is not used would hardly be one.
    const bool is_unused = i != columns.head && i != columns.tail && i != columns.relation;
    first_stands_out_[i] = first_stands_out_[i] && is_unused && i < row.size() && !row[i].empty() &&
                           is_quantity(row[i]) != is_first;
  }
  if (columns.is_chosen || !columns.relation) return;
  constexpr std::size_t most_distinct = 100'000;
  constexpr std::size_t digits_of_a_time = 9;
  for (std::size_t i = 0;
       const std::size_t place : {columns.head, *columns.relation, columns.tail}) {
    Values& values = values_.at(i++);
    const std::string& value = row[place];
    if (values.distinct.size() < most_distinct) values.distinct.insert(value);
    if (has_digit(value)) ++values.with_digits;
    if (!is_quantity(value)) continue;
    ++values.numbers;
    if (!is_whole_number(value) || value.size() >= digits_of_a_time) ++values.measures;
  }
}

bool ColumnCheck::starts_with_header() const {
  return rows_ > 3 && (first_ends_stand_out_ || std::ranges::count(first_stands_out_, true) > 0);
}

const char* ColumnCheck::doubt(const Columns& columns) const {
  if (columns.is_chosen || !columns.relation) return nullptr;
  const Values& relations = values_[1];
  const bool is_between = columns.head < *columns.relation && *columns.relation < columns.tail;
  const bool is_varied = std::ssize(relations.distinct) > std::max<std::int64_t>(8, rows_ / 2);
  if (is_most(relations.numbers) && 4 * relations.measures > rows_ &&
      (columns.is_guess || is_varied))
    return "the relation's column looks like a weight or a time";
  if (!columns.is_guess) return nullptr;
  if (is_between) return doubt_of_three();
  return is_most(relations.numbers) || is_varied
             ? "the column with an unusual name may be the relation, or a weight or a time"
             : nullptr;
}

const char* ColumnCheck::doubt_of_three() const {
  const auto& [heads, relations, tails] = values_;
  const auto share_of_heads = [&heads](const Values& values) {
    const auto is_head = [&heads](const std::string& name) {
      return heads.distinct.contains(name);
    };
    return static_cast<double>(std::ranges::count_if(values.distinct, is_head)) /
           static_cast<double>(values.distinct.size());
  };
  const std::size_t kinds = relations.distinct.size();
  const bool has_many = kinds > 8;
  if (is_most(tails.numbers)) {
    const bool is_verb = relations.with_digits == 0 && !has_many && share_of_heads(relations) < 0.5;
    const bool are_ids =
        is_most(heads.numbers) && (4 * tails.measures <= rows_ || 4 * heads.measures > rows_) &&
        kinds <= tails.distinct.size() && (!has_many || 2 * kinds <= heads.distinct.size());
    return is_verb || are_ids
               ? nullptr
               : "the third column looks like a weight, a rating or a time, and not like the tail";
  }
  const bool names_entities =
      is_most(relations.numbers) ? is_most(heads.numbers) : share_of_heads(relations) > 0.5;
  return share_of_heads(tails) < 0.5 &&
                 (names_entities || (has_many && kinds > tails.distinct.size()))
             ? "the second column looks like the tail, and not like the relation"
             : nullptr;
}

}  // namespace embed
