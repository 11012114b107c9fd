#include "job/fallback.hpp"

#include "base/text.hpp"

namespace shardkeep {
namespace {

/// Collective. The current version, and then what may stand in for it.
std::vector<Candidate> list_versions(Comm& comm, const Search& search) {
  History history;
  const Version current = comm.from_root("restore: list the versions", [&] {
    history = search.folder->catalog().history();
    return history.current;
  });
  std::vector<Candidate> all = search.folder->list(comm, history);
  for (const auto& tier : search.copies)
    std::ranges::move(tier->list(comm, history), std::back_inserter(all));
  std::ranges::stable_sort(all, std::greater{}, &Candidate::version);
  Candidate first{current, "", search.folder.get()};
  if (const auto best = std::ranges::find(all, std::to_string(current), &Candidate::selector);
      best != all.end()) {
    if (best->tier != first.tier) first = *best;
    all.erase(best);
  }
  all.insert(all.begin(), first);
  return all;
}

/// Collective. Calls `use`. If a bucket has the current version too, a damaged block is fetched
/// from there, and not the whole version. The job then goes on from the bucket's.
void use_with_copy(Comm& comm, Found& found, std::span<const Candidate> later,
                   const std::function<void(const Found&)>& use) {
  const auto* version = dynamic_cast<const FolderSource*>(found.source.get());
  const auto copy = std::ranges::find_if(later, [&](const Candidate& one) {
    return version != nullptr && one.selector == std::to_string(version->info().version) &&
           one.tier != found.candidate.tier && dynamic_cast<FolderTier*>(one.tier) != nullptr;
  });
  if (copy == later.end()) return use(found);
  found.source->stack_on(dynamic_cast<FolderTier&>(*copy->tier).open_copy(comm, version->info()));
  use(found);
  const auto bridged = found.source->bridged_damage();
  const auto causes =
      comm.all_gather(std::vector<std::string>(bridged ? 1 : 0, bridged ? bridged->what() : ""));
  if (causes.empty()) return;
  found.passed_over.push_back({copy->version, causes[0]});
  found.candidate = *copy;
}

}  // namespace

std::optional<Found> find_newest(Comm& comm, const Search& search,
                                 const std::function<void(const Found&)>& use, const Log& log) {
  std::vector<Candidate> left;
  if (search.slots != nullptr) left = search.slots->list(comm, {});
  if (search.folder) left.push_back({0, search.selector, search.folder.get()});
  // With one place for versions, they are not listed unless the current one is damaged.
  bool has_listed = false;
  std::vector<PassedOver> damaged;
  std::vector<std::string> causes;
  while (!left.empty()) {
    const bool is_local = left[0].tier == search.slots;
    if (!is_local && !search.copies.empty() && !std::exchange(has_listed, true))
      left = list_versions(comm, search);
    left[0].check = left[0].check || search.check_slots;
    Found found{left[0], nullptr, damaged};
    try {
      found.source = found.candidate.tier->open(comm, found.candidate);
      if (!found.source) return std::nullopt;
      const bool may_mix = !is_local && damaged.empty() && !search.needs_one_place;
      use_with_copy(comm, found, may_mix ? std::span(left) : std::span<Candidate>(), use);
      if (is_local) search.slots->tell_skipped();
      if (found.passed_over.size() > damaged.size())
        log.error("version {} is DAMAGED: {}", found.candidate.version, found.passed_over[0].cause);
      return found;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged || !search.selector.empty()) {
        if (damaged.empty()) throw;
        auto cause = error.cause() + "\n  This was a fallback, after:" + bullets(causes);
        if (error.kind() == ErrorKind::mismatch) {
          cause += fmt::format(
              "\n  `shardkeep switch` makes version {} current, and `info` then describes it.",
              left[0].version);
        }
        throw Error(error.kind(), cause, error.site());
      }
      if (is_local) {
        // Only a check of all copies tells which blocks are left.
        if (found.source && !std::exchange(left[0].check, true)) continue;
        search.slots->skip(error.cause());
      } else {
        if (!std::exchange(has_listed, true)) {
          left = list_versions(comm, search);
          // A writer may have moved on. Its new version then comes next.
          if (const Version tried = found.source ? found.source->info().version : left[0].version;
              tried != left[0].version) {
            std::erase_if(left,
                          [&](const auto& one) { return one.selector == std::to_string(tried); });
            left.insert(left.begin(), {tried});
          }
        }
        if (left.size() == 1 && damaged.empty()) throw;
        log.error("version {} is DAMAGED: {}", left[0].version, error.what());
        damaged.push_back({left[0].version, causes.emplace_back(error.what())});
      }
    }
    left.erase(left.begin());
  }
  if (damaged.empty()) return std::nullopt;
  fail(ErrorKind::damaged, "no version or snapshot is whole:{}", bullets(causes));
}

}  // namespace shardkeep
