#include <algorithm>

#include <shardkeep/random.hpp>

#include "base/error.hpp"
#include "base/hash.hpp"

namespace shardkeep {

void declare_stream(Entries& entries, const std::string& id, Json current,
                    std::function<void(const Json&)> load,
                    std::function<void(std::uint64_t)> reseed) {
  Slot slot = entries.slot("state");
  slot.placement = per_rank({.id = id, .on_resize = OnResize::keep});
  if (const VersionInfo* stored = entries.stored();
      stored != nullptr && !slot.skipped && !entries.will_load(slot)) {
    const auto first = std::ranges::upper_bound(
        stored->tensors, TensorKey{entries.component(), slot.name}, {}, &TensorInfo::key);
    if (first != stored->tensors.end() && first->key.component == entries.component() &&
        first->key.name == slot.name) {
      // The seed follows from a stored stream, and not from the version's random id, so that runs
      // which were equal stay equal.
      const auto seed =
          checksum(fmt::format("{} {} {} {}", first->digest, stored->step, entries.component(),
                               id.empty() ? std::to_string(entries.rank()) : id));
      entries.after_restore([seed, reseed = std::move(reseed)] { reseed(seed); });
    }
  }
  entries.value(std::move(slot), std::move(current), std::move(load));
}

}  // namespace shardkeep
