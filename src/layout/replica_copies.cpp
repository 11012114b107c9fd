#include "layout/replica_copies.hpp"

#include <cstring>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/text.hpp"

namespace shardkeep {
namespace {

constexpr const char* of_buffers = ".hints/buffers/";

std::vector<std::pair<int, Region>> held_by_rank(const TensorLayout& layout) {
  std::vector<std::pair<int, Region>> held;
  for (const Tiling& tiling : layout.tilings) {
    for (int index = 0; index < tiling.count; ++index) {
      for (int turn = 0; turn < tiling.holders.size(); ++turn)
        held.emplace_back(tiling.holder(index, turn), tiling.tile(index));
    }
  }
  std::ranges::sort(held);
  return held;
}

}  // namespace

bool has_replicas(const TensorLayout& layout) {
  return !layout.is_by_id() && std::ranges::any_of(layout.tilings, [](const Tiling& tiling) {
    return tiling.holders.size() > 1;
  });
}

void keep_lowest_holders(TensorLayout& layout) {
  for (Tiling& tiling : layout.tilings) {
    const int lowest = tiling.holders[0];
    tiling.holders = {};
    tiling.holders.push_back(lowest);
  }
}

ReplicaCopies copies_of(const TensorLayout& layout, int rank) {
  const auto held = held_by_rank(layout);
  std::vector<std::int64_t> numbers;
  std::int64_t total = 0;
  for (const auto& [holder, region] : held) {
    numbers.insert(numbers.end(), {holder, region.elements.begin, region.elements.end});
    for (const Shape* sizes : {&region.box.offset, &region.box.shape})
      numbers.insert(numbers.end(), sizes->begin(), sizes->end());
    total += region.size();
  }

  ReplicaCopies copies{{layout.facts, {}}, {}};
  TensorFacts& facts = copies.layout.facts;
  const char* prefix = facts.buffer ? of_buffers : copies_prefix;
  facts.key.name.insert(0, prefix);
  facts.key.holder +=
      (facts.key.holder.empty() ? "" : " ") + to_hex(checksum(std::as_bytes(std::span(numbers))));
  if (!facts.tied_to.empty()) facts.tied_to.insert(0, prefix);
  facts.own_name.clear();
  facts.ranks.clear();
  facts.holding = 0;
  if (total == std::ssize(held) * volume(facts.shape) && facts.shape.size() < max_dimensions) {
    facts.shape.insert(facts.shape.begin(), std::ssize(held));
  } else {
    facts.shape = {total};
  }

  std::vector<HeldRegion> regions;
  for (std::int64_t at = 0; const auto& [holder, region] : held) {
    regions.push_back({{whole_box(facts.shape), {at, at + region.size()}}, {}});
    regions.back().holders.push_back(holder);
    if (holder == rank) copies.places[region] = regions.back().region;
    at += region.size();
  }
  copies.layout.tilings = tile_regions(regions);
  return copies;
}

const TensorInfo* stored_copies(const VersionInfo& version, const TensorKey& key) {
  for (const char* prefix : {of_buffers, copies_prefix}) {
    const TensorKey first{key.component, prefix + key.name,
                          key.holder.empty() ? "" : key.holder + " "};
    const auto found = std::ranges::lower_bound(version.tensors, first, {}, &TensorInfo::key);
    if (found != version.tensors.end() && without_holder(found->key) == without_holder(first) &&
        found->key.holder.starts_with(first.holder))
      return &*found;
  }
  return nullptr;
}

bool are_copies(const TensorKey& key) {
  return are_copies_of_buffer(key) || key.name.starts_with(copies_prefix);
}

bool are_copies_of_buffer(const TensorKey& key) { return key.name.starts_with(of_buffers); }

std::vector<std::string> drifted_tensors(const VersionInfo& version, const std::string& component) {
  std::vector<std::string> names;
  for (const TensorInfo& tensor : version.tensors) {
    const TensorKey& key = tensor.key;
    if (key.name.starts_with(copies_prefix) && (component.empty() || key.component == component))
      names.push_back(TensorKey{key.component, key.name.substr(std::strlen(copies_prefix))}.text());
  }
  return names;
}

void require_equal_replicas(const VersionInfo& version, const std::string& component) {
  if (const auto names = drifted_tensors(version, component); !names.empty()) {
    fail(ErrorKind::mismatch,
         "the replicas of these differed when they were saved; pass --lowest-rank to export the "
         "lowest rank's:{}",
         bullets(names));
  }
}

}  // namespace shardkeep
