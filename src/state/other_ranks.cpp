#include "state/other_ranks.hpp"

#include <algorithm>

#include "catalog/manifest.hpp"

namespace shardkeep {
namespace {

using Kind = Annotation::Kind;

/// Whether each tensor that is declared now is held just as it was at the save.
bool is_layout_of_save(const Agreement& state, const VersionInfo& stored, int ranks) {
  return stored.ranks == ranks && std::ranges::all_of(state.layouts, [&](const auto& layout) {
           const TensorInfo* theirs = stored.find(layout.facts.key);
           return theirs == nullptr || theirs->holding == layout.facts.holding;
         });
}

bool has_tensor_of(const Walked& walked, const std::string& component) {
  return std::ranges::binary_search(walked.tensors, component, {}, [](const Declared& one) {
    return std::string_view(one.claim.facts.key.component);
  });
}

}  // namespace

OtherRanks other_ranks(const Agreement& state, const Walked& mine, const VersionInfo& stored,
                       int rank, int ranks) {
  const auto says = [&](Kind kind, const TensorKey& key) {
    return state.annotations.contains({kind, key});
  };
  OtherRanks others;
  bool& is_needed = others.needs_second_walk = says(Kind::takes_streams, {});
  std::set<std::string> takers;
  for (const auto& [kind, key] : state.annotations) {
    if (kind == Kind::stream) others.streams.push_back(key);
    if (kind == Kind::takes_unclaimed) takers.insert(key.component);
  }
  const auto is_on_offer = [&](const TensorKey& key) {
    return takers.contains(key.component) && key.holder.empty() && !says(Kind::skipped, key) &&
           !key.name.starts_with(hint_prefix);
  };
  others.is_as_saved = is_layout_of_save(state, stored, ranks);
  for (const TensorInfo& tensor : stored.tensors) {
    if (!is_on_offer(tensor.key)) continue;
    const bool was_mine = stored.ranks == ranks &&
                          (tensor.ranks.empty() || RankSet::is_in_triples(rank, tensor.ranks));
    const int declared = state.index_of(tensor.key);
    if (declared >= 0 &&
        (stored.ranks != ranks || state.layouts[declared].facts.ranks == tensor.ranks))
      continue;
    is_needed = true;
    // A rank that has made nothing of a component yet also gets what others have made already.
    if (declared < 0 ? was_mine || !others.is_as_saved
                     : was_mine && !has_tensor_of(mine, tensor.key.component))
      others.unclaimed.push_back(tensor.key);
  }
  for (const auto& [component, values] : stored.values) {
    if (!takers.contains(component)) continue;
    for (const auto& [name, value] : values) {
      const TensorKey key{component, name};
      is_needed = is_needed || name.starts_with(ranks_prefix);
      if (!is_on_offer(key) || says(Kind::value, key) || state.index_of(key) >= 0) continue;
      is_needed = true;
      others.unclaimed.push_back(key);
    }
  }
  std::ranges::stable_sort(others.unclaimed, {}, &TensorKey::component);
  return others;
}

}  // namespace shardkeep
