#include "columns.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>

namespace embed {
namespace {

/// A `label` is the relation unless another column is.
enum class Role { head, relation, label, tail, other, unknown };

std::string lowered(std::string word) {
  std::ranges::transform(word, word.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  return word;
}

struct Name {
  Role role = Role::unknown;
  std::string stem{};  // `source`, of `Source_ID`.
};

Name look_up(const std::string& name) {
  constexpr std::array<std::string_view, 5> words{
      " h head source src from subject s lhs node1 entity1 fromnodeid start ",
      " r relation rel predicate p edgetype relationship ", " type label ",
      " t tail target dst dest destination to object o rhs node2 entity2 tonodeid end ",
      " weight score value time timestamp rating count "};
  std::string word = lowered(name.substr(0, name.find('(')));  // As in Neo4j's `:END_ID(Film)`.
  std::erase_if(word, [](char letter) {
    return std::string_view("_ #:~").find(letter) != std::string_view::npos;
  });
  for (const std::string_view ending : {"", "id", "name", "entity", "node"}) {
    if (!word.ends_with(ending)) continue;
    const auto stem = word.substr(0, word.size() - ending.size());
    for (std::size_t role = 0; role < words.size(); ++role) {
      if (words.at(role).find(" " + stem + " ") != std::string_view::npos)
        return {static_cast<Role>(role), stem};
    }
  }
  return {};
}

/// The columns with a name for the role. A name that may mean a time counts only if none is
/// clearer.
std::vector<std::size_t> places_of(Role role, const Row& header) {
  std::array<std::vector<std::size_t>, 2> places;
  for (std::size_t i = 0; i < header.size(); ++i) {
    const auto [named, stem] = look_up(header[i]);
    const bool is_vague = stem.size() == 1 || stem == "start" || stem == "end";
    if (!header[i].empty() && named == role) places.at(is_vague ? 1 : 0).push_back(i);
  }
  return places[0].empty() ? places[1] : places[0];
}

}  // namespace

bool is_whole_number(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

bool is_usual_name(const std::string& word) { return look_up(word).role != Role::unknown; }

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
  if (heads.empty() || tails.empty()) return std::nullopt;
  Columns columns{.head = heads[0], .tail = tails[0]};
  for (const auto& places : {heads, tails}) {
    for (const std::size_t place : places)
      columns.has_twins |= look_up(header[place]).stem != look_up(header[places[0]]).stem;
  }
  for (const Role role : {Role::relation, Role::label, Role::unknown}) {
    const auto places = places_of(role, header);
    if (places.empty()) continue;
    columns.relation = places[0];
    columns.is_guess = role == Role::unknown;
    if (role != Role::relation) columns.rivals.assign(places.begin() + 1, places.end());
    break;
  }
  return columns;
}

std::optional<Columns> columns_chosen_in(const Row& row, const Row& choice) {
  std::vector<std::size_t> places;
  for (const auto& word : choice) {
    const auto named = std::ranges::find(row, lowered(word), lowered);
    places.push_back(is_whole_number(word) ? std::stoul(word.substr(0, 9)) - 1
                                           : named - row.begin());
    if (places.back() >= row.size()) return std::nullopt;
  }
  return Columns{.head = places.front(),
                 .relation = places.size() == 3 ? std::optional(places[1]) : std::nullopt,
                 .tail = places.back(),
                 .is_chosen = true};
}

}  // namespace embed
