#include "state/agreement.hpp"

#include <algorithm>

#include "base/json.hpp"
#include "base/text.hpp"
#include "base/wire.hpp"

namespace shardkeep {
namespace {

const TensorKey& key_of(const TensorLayout& layout) { return layout.facts.key; }

/// Sends each item to the home of its key. Returns what came here, by key and in rank order.
template <class Item, class Mine, class ToItem, class KeyOf>
std::map<TensorKey, std::vector<Item>> meet_at_home(Comm& comm, const std::vector<Mine>& mine,
                                                    ToItem to_item, KeyOf key) {
  std::vector<std::string> outgoing(comm.size());
  for (const Mine& entry : mine) {
    const Item& item = std::invoke(to_item, entry);
    wire::append(outgoing[comm.home_of(key(item).text())], item);
  }
  std::map<TensorKey, std::vector<Item>> met;
  for (Item& item : wire::unpack_all<Item>(comm.all_to_all(outgoing))) {
    auto& items = met[key(item)];
    items.push_back(std::move(item));
  }
  return met;
}

void refuse(std::vector<std::string> problems, std::string_view what) {
  if (problems.empty()) return;
  std::ranges::sort(problems);
  fail(ErrorKind::misuse, "{}:{}", what, bullets(problems));
}

std::vector<std::string> gather_problems(Comm& comm, const std::string& mine) {
  return wire::unpack_all<std::string>(comm.all_gather(mine));
}

}  // namespace

int Agreement::index_of(const TensorKey& key) const {
  const auto found = std::ranges::lower_bound(layouts, key, {}, key_of);
  return found != layouts.end() && key_of(*found) == key ? static_cast<int>(found - layouts.begin())
                                                         : -1;
}

int Agreement::twin_of(int tensor) const {
  const TensorFacts& facts = layouts[tensor].facts;
  if (facts.tied_to.empty() || !facts.tied_everywhere) return -1;
  const int twin = index_of({facts.key.component, facts.tied_to});
  const bool same = twin >= 0 && layouts[twin].facts.tied_to.empty() &&
                    layouts[twin].facts.shape == facts.shape &&
                    layouts[twin].tilings == layouts[tensor].tilings;
  return same ? twin : -1;
}

Agreement agree_on_state(Comm& comm, const Walked& walked, Direction direction) {
  std::string layouts;
  std::string conflicts;
  for (auto& [key, claims] :
       meet_at_home<Claim>(comm, walked.tensors, &Declared::claim,
                           [](const Claim& claim) -> auto& { return claim.facts.key; })) {
    try {
      wire::append(layouts, merge_claims(std::move(claims), direction));
    } catch (const Error& error) {
      wire::append(conflicts, key.text() + ": " + error.cause());
    }
  }
  auto problems = gather_problems(comm, conflicts);

  Agreement agreement;
  agreement.layouts = wire::unpack_all<TensorLayout>(comm.all_gather(layouts));
  std::ranges::sort(agreement.layouts, {}, key_of);

  std::vector<std::string> annotations;
  annotations.reserve(walked.annotations.size());
  for (const Annotation& annotation : walked.annotations)
    annotations.push_back(wire::pack(annotation));
  for (const auto& annotation : comm.unite(annotations)) {
    agreement.annotations.insert(wire::unpack<Annotation>(annotation));
  }
  for (const auto& [kind, key] : agreement.annotations) {
    if (kind == Annotation::Kind::pattern &&
        !agreement.annotations.contains({Annotation::Kind::matched_pattern, key})) {
      problems.push_back(key.text() + ": this placement pattern matches no name on any rank");
    }
  }
  refuse(std::move(problems), "the ranks' placements do not fit together");
  return agreement;
}

std::string require_equal(Comm& comm, const std::vector<DeclaredValue>& mine,
                          std::string_view complaint) {
  std::string agreed;
  std::string conflicts;
  for (const auto& [key, copies] :
       meet_at_home<DeclaredValue>(comm, mine, std::identity{},
                                   [](const DeclaredValue& value) -> auto& { return value.key; })) {
    const DeclaredValue& first = copies.front();
    const auto other = std::ranges::find_if(
        copies, [&](const DeclaredValue& copy) { return copy.text != first.text; });
    if (other != copies.end() && !first.may_differ) {
      wire::append(conflicts,
                   fmt::format("{}: rank {} has {:.200} and rank {} has {:.200}", key.text(),
                               first.rank, first.text, other->rank, other->text));
    }
    wire::append(agreed, first);
  }
  refuse(gather_problems(comm, conflicts), complaint);
  return agreed;
}

Values gather_values(Comm& comm, const std::vector<DeclaredValue>& mine) {
  const std::string agreed =
      require_equal(comm, mine, "values differ between ranks; place them per_rank if they should");
  Values values;
  for (const auto& value : wire::unpack_all<DeclaredValue>(comm.gather(agreed))) {
    values[value.key.component][value.key.name] = from_text(value.text);
  }
  return values;
}

}  // namespace shardkeep
