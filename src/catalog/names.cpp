#include <algorithm>
#include <map>
#include <set>

#include <shardkeep/names.hpp>

#include "base/error.hpp"

namespace shardkeep {
namespace {

using Fields = std::map<std::string_view, std::string_view>;

/// The `*` or `{field}` at the start of a pattern, or nothing.
std::string_view leading_field(std::string_view pattern) {
  if (pattern.starts_with('*')) return pattern.substr(0, 1);
  return pattern.starts_with('{') ? pattern.substr(0, pattern.find('}') + 1) : std::string_view();
}

std::set<std::string_view> fields_in(std::string_view whole) {
  std::set<std::string_view> fields;
  for (auto pattern = whole; !pattern.empty();) {
    const auto field = leading_field(pattern);
    const bool stray = field.empty() && (pattern[0] == '{' || pattern[0] == '}');
    if (stray || field == "{}" || field.find('{', 1) != std::string_view::npos) {
      fail(ErrorKind::misuse, "the name pattern {:?} has a brace out of place", whole);
    }
    if (!field.empty() && !fields.insert(field).second) {
      fail(ErrorKind::misuse, "the name pattern {:?} has {} twice", whole, field);
    }
    pattern.remove_prefix(std::max<std::size_t>(field.size(), 1));
  }
  return fields;
}

bool match(std::string_view pattern, std::string_view name, Fields& fields) {
  const auto literal = pattern.substr(0, pattern.find_first_of("{*"));
  if (!name.starts_with(literal)) return false;
  pattern.remove_prefix(literal.size());
  name.remove_prefix(literal.size());
  if (pattern.empty()) return name.empty();

  const auto field = leading_field(pattern);
  auto length = field == "*" ? name.size() : std::min(name.find_first_of("./"), name.size());
  for (; length > 0; --length) {
    fields[field] = name.substr(0, length);
    if (match(pattern.substr(field.size()), name.substr(length), fields)) return true;
  }
  return false;
}

std::string fill(std::string_view pattern, const Fields& fields) {
  std::string name;
  while (!pattern.empty()) {
    const auto field = leading_field(pattern);
    name += field.empty() ? pattern.substr(0, 1) : fields.at(field);
    pattern.remove_prefix(std::max<std::size_t>(field.size(), 1));
  }
  return name;
}

std::string translate(std::string_view name, const std::vector<NameRule>& rules,
                      std::string NameRule::* from, std::string NameRule::* to,
                      Unmatched unmatched) {
  for (const NameRule& rule : rules) {
    Fields fields;
    if (match(rule.*from, name, fields)) return fill(rule.*to, fields);
  }
  if (unmatched == Unmatched::refuse) fail(ErrorKind::misuse, "no name rule matches {:?}", name);
  return std::string(name);
}

}  // namespace

Names::Names(std::vector<NameRule> rules, Unmatched unmatched)
    : rules_(std::move(rules)), unmatched_(unmatched) {
  for (const NameRule& rule : rules_) {
    if (fields_in(rule.own) != fields_in(rule.stored)) {
      fail(ErrorKind::misuse, "the name patterns {:?} and {:?} have different fields", rule.own,
           rule.stored);
    }
  }
}

std::string Names::to_stored(std::string_view own) const {
  return translate(own, rules_, &NameRule::own, &NameRule::stored, unmatched_);
}

std::string Names::to_own(std::string_view stored) const {
  return translate(stored, rules_, &NameRule::stored, &NameRule::own, unmatched_);
}

}  // namespace shardkeep
