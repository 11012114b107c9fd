#include <shardkeep/state.hpp>

#include "base/error.hpp"
#include "base/text.hpp"
#include "catalog/paths.hpp"
#include "state/walker.hpp"

namespace shardkeep {

const TensorInfo* Entries::stored_tensor(const std::string& name) const {
  return stored() == nullptr ? nullptr : stored()->find({component(), name});
}

const Json* Entries::stored_value(const std::string& name) const {
  if (stored() == nullptr) return nullptr;
  const auto values = stored()->values.find(component());
  if (values == stored()->values.end()) return nullptr;
  const auto value = values->second.find(name);
  return value == values->second.end() ? nullptr : &value->second;
}

void State::add(std::string name, Component component, Placements placements, Names names) {
  insert({std::move(name), {}, std::move(placements), std::move(names)}, std::move(component));
}

void State::insert(Member member, Component component) {
  // An incremental save adds a version id to the file's name, and 255 bytes is the usual limit.
  constexpr std::size_t max_name_bytes = 180;
  const std::string& name = member.name;
  if (name.empty() || !is_utf8(name) || escape_file_name(name).size() > max_name_bytes) {
    fail(ErrorKind::misuse, "a component's name must be 1 to {} bytes of UTF-8, and {:?} is not",
         max_name_bytes, name);
  }
  if (positions_.contains(name))
    fail(ErrorKind::misuse, "the state already has a component named {:?}", name);
  if (component) member.walk = std::move(component);
  if (!member.walk) fail(ErrorKind::misuse, "the component {:?} is an empty function", name);
  if (member.role == Role::other && name == "model") member.role = Role::model;
  if (member.role == Role::other && name == "scheduler") member.role = Role::scheduler;
  positions_[name] = members_.size();
  members_.push_back(std::move(member));
}

}  // namespace shardkeep
