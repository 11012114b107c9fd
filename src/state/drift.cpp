#include "state/drift.hpp"

#include "base/text.hpp"
#include "layout/replica_copies.hpp"

namespace shardkeep {
namespace {

const TensorKey& declared_key(const Declared& tensor) { return tensor.claim.facts.key; }

/// This rank's declaration of a tensor, or null if it holds nothing of that.
Declared* held_part(std::vector<Declared>& sorted, const TensorKey& key,
                    const ReplicaCopies& copies) {
  if (copies.places.empty()) return nullptr;
  return &*std::ranges::lower_bound(sorted, key, {}, declared_key);
}

void move_into_copies(Declared& tensor, const TensorLayout& layout, const ReplicaCopies& copies) {
  for (Region& region : tensor.claim.regions) {
    // A split has one region, and only the layout knows where it lies.
    region = copies.places.size() == 1 ? copies.places.begin()->second
                                       : copies.places.at(canonical(layout.facts.shape, region));
  }
}

}  // namespace

Agreement with_copies(Agreement state, const std::vector<int>& drifted) {
  for (const int tensor : drifted) {
    state.layouts.push_back(copies_of(state.layouts[tensor], -1).layout);
    keep_lowest_holders(state.layouts[tensor]);
  }
  if (!drifted.empty())
    std::ranges::sort(state.layouts, {}, [](const auto& one) -> auto& { return one.facts.key; });
  return state;
}

void declare_copies(std::vector<Declared>& tensors, const Agreement& state,
                    const std::vector<int>& drifted, int rank) {
  if (drifted.empty()) return;
  std::vector<Declared> added;
  for (const int tensor : drifted) {
    const TensorLayout& layout = state.layouts[tensor];
    const ReplicaCopies copies = copies_of(layout, rank);
    const Declared* own = held_part(tensors, layout.facts.key, copies);
    if (own == nullptr) continue;
    added.push_back({own->claim, own->pieces});
    added.back().claim.facts = copies.layout.facts;
    move_into_copies(added.back(), layout, copies);
  }
  std::ranges::move(added, std::back_inserter(tensors));
  std::ranges::sort(tensors, {}, declared_key);
}

std::optional<VersionInfo> with_own_values(const VersionInfo& stored, int rank, int ranks) {
  std::optional<VersionInfo> own;
  if (stored.ranks != ranks) return own;
  const std::string prefix = copies_prefix;
  for (const auto& [component, values] : stored.values) {
    for (auto copies = values.lower_bound(prefix);
         copies != values.end() && copies->first.starts_with(prefix); ++copies) {
      const auto mine = copies->second.find(std::to_string(rank));
      if (mine == copies->second.end()) continue;
      if (!own) own = stored;
      own->values[component][copies->first.substr(prefix.size())] = *mine;
    }
  }
  return own;
}

void load_own_copies(Agreement& state, std::vector<Declared>& tensors, std::vector<int>& sources,
                     const VersionInfo& stored, const Load& load, int rank) {
  std::vector<std::string> refused;
  for (std::size_t tensor = 0; tensor < sources.size(); ++tensor) {
    TensorLayout& layout = state.layouts[tensor];
    const TensorInfo* theirs =
        sources[tensor] < 0 ? nullptr : stored_copies(stored, layout.facts.key);
    if (theirs == nullptr) continue;
    ReplicaCopies copies = copies_of(layout, rank);
    const TensorFacts& ours = copies.layout.facts;
    if (layout.is_by_id() || std::tie(ours.key.holder, ours.shape, ours.dtype) !=
                                 std::tie(theirs->key.holder, theirs->shape, theirs->dtype)) {
      if (!are_copies_of_buffer(theirs->key) && !load.lowest_rank)
        refused.push_back(layout.facts.key.text());
      continue;
    }
    if (Declared* own = held_part(tensors, layout.facts.key, copies))
      move_into_copies(*own, layout, copies);
    layout.facts.shape = ours.shape;
    layout.tilings = std::move(copies.layout.tilings);
    sources[tensor] = static_cast<int>(theirs - stored.tensors.data());
  }
  if (refused.empty()) return;
  fail(ErrorKind::mismatch,
       "the replicas of these differed when they were saved, and other ranks hold them now, so "
       "nothing was loaded; restore with lowest_rank set to give all the lowest rank's:{}",
       bullets(refused));
}

}  // namespace shardkeep
