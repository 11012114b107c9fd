#include "state/agreement.hpp"

#include <algorithm>

#include "base/hash.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "base/wire.hpp"
#include "catalog/manifest.hpp"
#include "layout/replica_copies.hpp"

namespace shardkeep {
namespace {

/// What one rank has under a key.
struct RankText {
  TensorKey key;
  std::string text;
  int rank = 0;
  bool buffer = false;
  bool may_differ = false;
  int precedence = 0;
  RankSet givers{};  ///< Of the first text of a key, once the ranks have been compared.

  static auto fields(auto& self) {
    return std::tie(self.key, self.text, self.rank, self.buffer, self.may_differ, self.precedence,
                    self.givers);
  }
};

const TensorKey& key_of(const TensorLayout& layout) { return layout.facts.key; }

/// Sends each claim to the home of its tensor. Returns what came here, by key and in rank order.
std::map<TensorKey, std::vector<Claim>> meet_at_home(Comm& comm,
                                                     const std::vector<Declared>& mine) {
  std::vector<std::string> outgoing(comm.size());
  for (const auto& [claim, pieces, span] : mine)
    wire::append(outgoing[checksum(claim.facts.key.text()) % outgoing.size()], claim);
  std::map<TensorKey, std::vector<Claim>> met;
  for (Claim& claim : wire::unpack_all<Claim>(comm.all_to_all(outgoing))) {
    auto& claims = met[claim.facts.key];
    claims.push_back(std::move(claim));
  }
  return met;
}

void note_holding(TensorLayout& layout, int ranks) {
  TensorFacts& facts = layout.facts;
  if (facts.ranks == std::vector{0, ranks, 1}) facts.ranks.clear();
  const auto is_everywhere = [&](const Tiling& tiling) { return tiling.holders.size() == ranks; };
  const bool is_replicated = facts.ranks.empty() && !layout.is_by_id() &&
                             std::ranges::all_of(layout.tilings, is_everywhere);
  if (!is_replicated && facts.key.holder.empty())
    facts.holding =
        checksum(wire::pack(facts.ranks) + wire::pack(layout.tilings)) + layout.ids_digest;
}

void refuse(std::vector<std::string> problems, std::string_view what) {
  if (problems.empty()) return;
  std::ranges::sort(problems);
  fail(ErrorKind::misuse, "{}:{}", what, bullets(problems));
}

/// Keeps the lowest rank's text for each key, and behind it the first that differs. Both are
/// sorted.
void merge_texts(std::vector<RankText>& all, const std::vector<RankText>& later) {
  std::vector<RankText> both;
  std::ranges::merge(all, later, std::back_inserter(both), {}, &RankText::key, &RankText::key);
  all.clear();
  std::size_t first = 0;
  for (RankText& value : both) {
    if (all.empty() || value.key != all[first].key) {
      first = all.size();
    } else if (value.precedence > all[first].precedence) {
      all.resize(first);
    } else if (value.precedence < all[first].precedence) {
      continue;
    } else {
      all[first].givers.append(std::exchange(value.givers, {}));
      if (all.size() > first + 1 || all[first].buffer || value.text == all[first].text) continue;
    }
    all.push_back(std::move(value));
  }
}

/// Rank 0 gets one text for each key. Those that differ between ranks are `misuse`, unless they
/// may: it then gets each rank's too, as the copies of that key.
std::vector<RankText> require_equal(Comm& comm, std::vector<RankText> mine) {
  constexpr std::string_view phase = "save: compare values";
  std::ranges::sort(mine, {}, &RankText::key);
  std::string all;
  for (const RankText& value : mine) {
    wire::append(all, value.key);
    wire::append(all, value.precedence);
    if (!value.buffer) wire::append(all, value.text);
  }
  // Most often all ranks have the same, and none needs to be sent.
  comm.timeout().set_phase(phase);
  if (comm.all_equal(checksum(all)))
    return comm.is_root() ? std::move(mine) : std::vector<RankText>();
  for (RankText& value : mine) value.givers.push_back(value.rank);
  auto merged = comm.reduce(mine, merge_texts);
  const auto drifted = comm.from_root(phase, [&] {
    std::vector<TensorKey> keys;
    std::vector<std::string> conflicts;
    for (std::size_t i = 1; i < merged.size(); ++i) {
      const RankText& first = merged[i - 1];
      if (first.key != merged[i].key) continue;
      if (first.may_differ) {
        keys.push_back(first.key);
        continue;
      }
      conflicts.push_back(fmt::format("{}: rank {} has {:.200} and rank {} has {:.200}",
                                      first.key.text(), first.rank, first.text, merged[i].rank,
                                      merged[i].text));
    }
    refuse(std::move(conflicts), "values differ between ranks; place them per_rank if they should");
    return keys;
  });
  if (drifted.empty()) return merged;
  merged.erase(std::ranges::unique(merged, {}, &RankText::key).begin(), merged.end());
  std::erase_if(mine,
                [&](const auto& one) { return !std::ranges::binary_search(drifted, one.key); });
  for (RankText& copy : comm.gather(std::move(mine))) {
    copy.key.holder = std::to_string(copy.rank);
    merged.push_back(std::move(copy));
  }
  return merged;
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
  const int twin = index_of({facts.key.component, facts.tied_to, facts.key.holder});
  const bool same = twin >= 0 && layouts[twin].facts.tied_to.empty() &&
                    layouts[twin].facts.shape == facts.shape &&
                    layouts[twin].tilings == layouts[tensor].tilings;
  return same ? twin : -1;
}

Agreement agree_on_state(Comm& comm, const Walked& walked, Direction direction) {
  std::vector<TensorLayout> layouts;
  std::vector<std::string> problems;
  for (auto& [key, claims] : meet_at_home(comm, walked.tensors)) {
    try {
      layouts.push_back(merge_claims(std::move(claims), direction));
      if (auto& rows = layouts.back().dealt_rows; !rows.empty()) rows.resize(comm.size());
      note_holding(layouts.back(), comm.size());
    } catch (const Error& error) {
      problems.push_back(key.text() + ": " + error.cause());
    }
  }
  problems = comm.all_gather(std::move(problems));
  layouts = comm.gather(std::move(layouts));
  std::ranges::sort(layouts, {}, key_of);

  Agreement agreement{comm.broadcast(std::move(layouts)), {}};
  const auto annotations = comm.unite(walked.annotations);
  agreement.annotations.insert(annotations.begin(), annotations.end());
  for (const auto& [kind, key] : agreement.annotations) {
    if (kind == Annotation::Kind::pattern &&
        !agreement.annotations.contains({Annotation::Kind::matched_pattern, key})) {
      problems.push_back(key.text() + ": this pattern matches no name on any rank");
    }
  }
  refuse(std::move(problems), "the ranks' placements do not fit together");
  return agreement;
}

Values gather_values(Comm& comm, std::vector<DeclaredValue> mine) {
  Values values;
  std::vector<RankText> texts;
  for (auto& [key, json, text_bytes, buffer, may_differ, precedence] : mine) {
    if (comm.size() > 1)
      texts.push_back({key, to_text(json), comm.rank(), buffer, may_differ, precedence});
    if (comm.is_root()) values[key.component][key.name] = std::move(json);
  }
  for (const RankText& value : require_equal(comm, std::move(texts))) {
    const auto& [component, name, holder] = value.key;
    if (!holder.empty()) {
      values[component][copies_prefix + name][holder] = from_text(value.text);
      continue;
    }
    if (value.rank != 0) values[component][name] = from_text(value.text);
    const int givers = value.givers.size();
    if (givers > 0 && givers < comm.size() && !name.starts_with(hint_prefix))
      values[component][ranks_prefix + name] = value.givers.triples();
  }
  return values;
}

}  // namespace shardkeep
