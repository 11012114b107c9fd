#include <shardkeep/state.hpp>

#include "base/error.hpp"
#include "base/text.hpp"
#include "catalog/manifest.hpp"
#include "catalog/paths.hpp"
#include "state/walker.hpp"

namespace shardkeep {

const TensorInfo* Entries::stored_tensor(const std::string& name) const {
  return stored() == nullptr ? nullptr : stored()->find({component(), name});
}

const Json* Entries::stored_value(const std::string& name) const {
  return stored() == nullptr ? nullptr : value_in(*stored(), component(), name);
}

void State::add(std::string name, LocalTensor local, Placement placement) {
  const auto component = [local = std::move(local)](Entries& entries) {
    entries.tensor(only_entry, local);
  };
  add(std::move(name), Component(component), std::move(placement));
}

void State::describe(const std::string& component, Json attributes, std::string pattern) {
  const auto position = positions_.find(component);
  if (position == positions_.end())
    fail(ErrorKind::misuse, "the state has no component named {:?} yet", component);
  if (!attributes.is_object()) {
    fail(ErrorKind::misuse, R"(attributes must be a JSON object, as in {{{{"units", "K"}}}})");
  }
  auto& all = members_[position->second].attributes;
  auto given = std::ranges::find(all, pattern, &std::pair<std::string, Json>::first);
  if (given == all.end()) given = all.emplace(all.end(), std::move(pattern), Json::object());
  for (auto& [name, value] : attributes.items()) given->second[name] = std::move(value);
}

void State::share_last(std::shared_ptr<const void> object) {
  auto& walk = members_.back().walk;
  // Copies of the state count as one owner.
  walk = [inner = std::move(walk),
          held = std::make_shared<decltype(object)>(std::move(object))](StateWalker& walker) {
    if (held->use_count() == 1) {
      fail(ErrorKind::misuse,
           "its holder is gone, or has been given another module; make the state anew");
    }
    inner(walker);
  };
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
