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

  /// `alike` has the holders whose stream is now equal to this one's.
  void declare(const std::string& part, const Holders& alike, const Streams& streams) {
    Holders survivors;
    std::ranges::set_intersection(alike, stored_, std::back_inserter(survivors));
    // It follows streams that were all equal at the save, or else those of the survivors that are
    // seeded like it. If those had differed, the program seeds its ranks apart only later.
    const std::array groups{fetch(stored_.size() > 1 ? stored_ : Holders()), fetch(survivors)};
    const std::string& leader = survivors.empty() && !alike.empty() ? alike[0] : holder_;
    walker_.after_restore([groups, part, values = values_, load = streams.load,
                           reseed = streams.reseed,
                           seed = checksum(fmt::format("{} {}", origin_, leader))] {
      const Json::json_pointer at(part);
      for (const Holders& group : groups) {
        const auto agrees = [&](const std::string& holder) {
          const Json& value = values->at(holder);
          return value.contains(at) && value[at] == values->at(group[0]).at(at);
        };
        if (group.empty() || !std::ranges::all_of(group, agrees)) continue;
        Json followed;
        followed[at] = values->at(group[0]).at(at);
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
      const auto digest = checksum(part + to_text(streams.current.at(Json::json_pointer(part))));
      const Holders alike = walker.holders_of_stream(to_hex(digest), holder);
      if (newcomer) newcomer->declare(part, alike, streams);
    }
  }
  walker.value(std::move(slot), std::move(streams.current), std::move(streams.load));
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
