#include "columns.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>

namespace embed {
namespace {

/// A `type` is the relation unless another column is. A `label` may be anything.
enum class Role { head, relation, type, label, tail, other, unknown };

std::string lowered(std::string word) {
  std::ranges::transform(word, word.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  return word;
}

/// Single letters are the names of nodes too, so they count only in a triple of them.
Role role_of(const std::string& name, bool with_letters) {
  constexpr std::array<std::string_view, 6> words{
      " h s head source src from subject lhs node1 entity1 fromnode startid startnode ",
      " r p relation rel predicate property edgetype relationtype relationship ",
      " type ",
      " label ",
      " t o tail target dst dest destination to object rhs node2 entity2 tonode endid endnode ",
      " id weight score value time timestamp rating count "};
  std::string word = lowered(name.substr(0, name.find('(')));  // As in Neo4j's `a:END_ID(Film)`.
  if (const auto colon = word.find(':'); colon != std::string::npos) {
    const std::string kind = word.substr(colon + 1);
    word = kind == "start_id" || kind == "end_id" || kind == "type" ? kind : word.substr(0, colon);
  }
  std::erase_if(word, [](char letter) { return letter == '_' || letter == ' ' || letter == '~'; });
  for (const std::string_view ending : {"", "id", "name", "entity", "node"}) {
    if (!word.ends_with(ending)) continue;
    const auto stem = word.substr(0, word.size() - ending.size());
    if (stem.size() == 1 && !with_letters) continue;
    for (std::size_t role = 0; role < words.size(); ++role) {
      if (words.at(role).find(" " + stem + " ") != std::string_view::npos)
        return static_cast<Role>(role);
    }
  }
  return Role::unknown;
}

std::vector<std::size_t> places_of(Role role, const Row& header) {
  const auto is_letter = [](const std::string& name) { return name.size() == 1; };
  const bool with_letters = header.size() == 3 && std::ranges::all_of(header, is_letter) &&
                            std::ranges::none_of(header, [](const std::string& name) {
                              return role_of(name, true) == Role::unknown;
                            });
  std::vector<std::size_t> places;
  for (std::size_t i = 0; i < header.size(); ++i) {
    if (!header[i].empty() && role_of(header[i], with_letters) == role) places.push_back(i);
  }
  return places;
}

}  // namespace

bool is_word(std::string_view text) {
  const auto is_letter = [](unsigned char letter) {
    return letter > 127 || std::isalpha(letter) != 0;
  };
  const bool is_quantity = text.find_first_of("0123456789+-.") == 0 &&
                           text.find_first_not_of("0123456789+-.,:/eETZUC ") == std::string::npos;
  constexpr std::array<std::string_view, 6> truths{"true",  "True",  "TRUE",
                                                   "false", "False", "FALSE"};
  return std::ranges::any_of(text, is_letter) && !is_quantity && !text.starts_with('{') &&
         std::ranges::count(truths, text) == 0;
}

bool is_whole_number(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

bool is_known_header(const Row& row) {
  return !places_of(Role::head, row).empty() && !places_of(Role::tail, row).empty();
}

bool has_only_usual_names(const Row& row) { return places_of(Role::unknown, row).empty(); }

std::string Columns::describe(const Row& header, std::size_t width) const {
  Row parts;
  for (std::size_t i = 0; i < width; ++i) {
    parts.push_back(fmt::format("{}{} is {}", i + 1,
                                header.empty() ? "" : fmt::format(" {:?}", header[i]),
                                i == head       ? "the head"
                                : i == tail     ? "the tail"
                                : i == relation ? "the relation"
                                                : "not used"));
  }
  return fmt::format("column {}{}", fmt::join(parts, ", "),
                     header.empty() ? "; there is no header" : "");
}

std::optional<Columns> columns_named_in(const Row& header) {
  const auto heads = places_of(Role::head, header);
  const auto tails = places_of(Role::tail, header);
  const auto relations = places_of(Role::relation, header);
  const auto types = places_of(Role::type, header);
  const auto& best = relations.empty() ? types : relations;
  if (heads.size() > 1 || tails.size() > 1 || best.size() > 1) return std::nullopt;
  Columns columns{.head = heads[0], .tail = tails[0]};
  if (!best.empty()) columns.relation = best[0];
  if (relations.empty()) columns.rivals = places_of(Role::label, header);
  if (best.empty())
    std::ranges::copy(places_of(Role::unknown, header), std::back_inserter(columns.rivals));
  return columns;
}

std::optional<Columns> columns_chosen_in(const Row& row, const Row& choice) {
  std::vector<std::size_t> places;
  for (const auto& word : choice) {
    if (is_whole_number(word)) {
      places.push_back(std::stoul(word.substr(0, 9)) - 1);
      if (places.back() >= row.size()) return std::nullopt;
    } else {
      if (std::ranges::count(row, lowered(word), lowered) != 1) return std::nullopt;
      places.push_back(std::ranges::find(row, lowered(word), lowered) - row.begin());
    }
  }
  return Columns{.head = places.front(),
                 .relation = places.size() == 3 ? std::optional(places[1]) : std::nullopt,
                 .tail = places.back()};
}

}  // namespace embed
