#include "state/random.hpp"

#include <algorithm>

#include <shardkeep/random.hpp>

#include "base/hash.hpp"
#include "base/json.hpp"

namespace shardkeep {
namespace {

using Holders = std::vector<std::string>;

/// Three of them stand for all. A new rank would otherwise read every stored stream.
Holders some_of(Holders all) {
  if (all.size() > 3) all.erase(all.begin() + 2, all.end() - 1);
  return all;
}

/// Gives streams to a holder that has none stored.
class Newcomer {
 public:
  Newcomer(StateWalker& walker, const Slot& slot, std::string holder,
           std::span<const TensorInfo> stored)
      : walker_(walker), slot_(slot), holder_(std::move(holder)) {
    for (const TensorInfo& one : stored) stored_.push_back(one.key.holder);
    // Seeds follow from a stored stream, and not from the version's random id, so that runs which
    // were equal stay equal.
    origin_ = fmt::format("{} {} {}", stored[0].digest, walker.stored()->step, walker.component());
  }

  /// `now` has the digest that this part has for each holder, or in a first walk nothing.
  void declare(const std::string& part, const std::map<std::string, std::string>& now,
               const Streams& streams) {
    Holders alike;
    std::set<std::string> distinct;
    for (const auto& [holder, digest] : now) {
      if (digest == now.at(holder_)) alike.push_back(holder);
      distinct.insert(digest);
    }
    Holders survivors;
    std::ranges::set_intersection(alike, stored_, std::back_inserter(survivors));
    // It follows the survivors that are seeded like it, if they had stayed alike. Where no two
    // ranks are alike, the program may seed only a new run, so it follows all if those were alike.
    const bool may_be_unseeded = distinct.size() == now.size() && stored_.size() > 1;
    const Holders leaders = fetch(may_be_unseeded ? stored_ : survivors);
    const std::string& group = survivors.empty() && !alike.empty() ? alike[0] : holder_;
    walker_.after_restore([leaders, part, values = values_, load = streams.load,
                           reseed = streams.reseed,
                           seed = checksum(fmt::format("{} {}", origin_, group))] {
      const Json::json_pointer at(part);
      const auto agrees = [&](const std::string& holder) {
        const Json& value = values->at(holder);
        return value.contains(at) && value[at] == values->at(leaders[0]).at(at);
      };
      if (!leaders.empty() && std::ranges::all_of(leaders, agrees)) {
        Json followed;
        followed[at] = values->at(leaders[0]).at(at);
        return load(followed);
      }
      reseed(part, seed);
    });
  }

 private:
  Holders fetch(const Holders& holders) {
    for (const std::string& holder : some_of(holders)) {
      if (!values_->try_emplace(holder).second) continue;
      slot_.placement = per_rank({.id = holder, .on_resize = OnResize::keep});
      walker_.value(slot_, {},
                    [values = values_, holder](const Json& value) { (*values)[holder] = value; });
    }
    return some_of(holders);
  }

  StateWalker& walker_;
  Slot slot_;
  std::string holder_;
  Holders stored_;
  std::string origin_;
  std::shared_ptr<std::map<std::string, Json>> values_ =
      std::make_shared<std::map<std::string, Json>>();
};

}  // namespace

void declare_streams(StateWalker& walker, const std::string& id, Streams streams) {
  Slot slot = walker.slot("state");
  slot.placement = per_rank({.id = id, .on_resize = OnResize::keep});
  const std::string holder = id.empty() ? std::to_string(walker.rank()) : id;
  if (walker.stored() != nullptr && !slot.skipped && (walker.is_resized() || !id.empty())) {
    const std::span stored =
        std::ranges::equal_range(walker.stored()->tensors, TensorKey{walker.component(), slot.name},
                                 {}, [](const TensorInfo& one) { return without_holder(one.key); });
    std::optional<Newcomer> newcomer;
    if (!stored.empty() && !walker.will_load(slot)) {
      newcomer.emplace(walker, slot, holder, stored);
      walker.ask_for_streams();
    }
    for (const std::string& part : streams.parts) {
      const auto digest = checksum(to_text(streams.current.at(Json::json_pointer(part))));
      const auto now = walker.share_stream(part, holder, to_hex(digest));
      if (newcomer) newcomer->declare(part, now, streams);
    }
  }
  walker.value(std::move(slot), std::move(streams.current), std::move(streams.load));
}

void detail::after_walk(Entries& entries,
                        std::function<void(Entries&, const std::vector<int>&)> rest) {
  dynamic_cast<StateWalker&>(entries).after_walk(std::move(rest));
}

void declare_stream(Entries& entries, const std::string& id, Json current,
                    std::function<void(const Json&)> load,
                    std::function<void(std::uint64_t)> reseed) {
  declare_streams(dynamic_cast<StateWalker&>(entries), id,
                  {std::move(current),
                   {""},
                   std::move(load),
                   [reseed = std::move(reseed)](const auto&, auto seed) { reseed(seed); }});
}

}  // namespace shardkeep
