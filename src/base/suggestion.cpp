#include "base/suggestion.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <numeric>

namespace shardkeep {
namespace {

/// How many letters must be added, dropped, replaced, or swapped with the next. Case is ignored.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  const auto same = [&](std::size_t i, std::size_t j) {
    return std::tolower(static_cast<unsigned char>(from[i - 1])) ==
           std::tolower(static_cast<unsigned char>(to[j - 1]));
  };
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  auto above = row;
  auto two_above = row;
  for (std::size_t i = 1; i <= from.size(); ++i) {
    two_above.swap(above);
    above.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= to.size(); ++j) {
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (same(i, j) ? 0 : 1)});
      if (i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j))
        row[j] = std::min(row[j], two_above[j - 2] + 1);
    }
  }
  return row.back();
}

}  // namespace

std::string suggestion(std::string_view typed, const std::vector<std::string>& known) {
  constexpr std::size_t longest_typed = 300;
  if (typed.size() > longest_typed) return {};
  const std::size_t most_edits = std::clamp<std::size_t>(typed.size() / 3, 1, 6);
  const std::string* nearest = nullptr;
  std::size_t fewest = most_edits + 2;
  for (const std::string& name : known) {
    const bool may_be_near =
        name.size() <= typed.size() + most_edits && typed.size() <= name.size() + most_edits;
    std::size_t edits = may_be_near ? edit_distance(typed, name) : most_edits + 1;
    // A name that was cut short is the last resort.
    if (edits > most_edits)
      edits = most_edits + (typed.size() > 1 && name.starts_with(typed) ? 1 : 2);
    if (edits >= fewest || name == typed) continue;
    fewest = edits;
    nearest = &name;
  }
  return nearest == nullptr ? "" : fmt::format("; did you mean {:?}?", *nearest);
}

}  // namespace shardkeep
