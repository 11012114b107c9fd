#include "job/fallback.hpp"

#include "base/text.hpp"
#include "catalog/marks.hpp"
#include "catalog/snapshots.hpp"
#include "formats/safetensors.hpp"
#include "store/folder/folder_tier.hpp"

namespace shardkeep {
namespace {

struct Candidate {
  Version version = 0;
  std::string selector;
  std::size_t tier = 0;

  bool operator==(const Candidate&) const = default;
  static auto fields(auto& self) { return std::tie(self.version, self.selector, self.tier); }
};

/// The current version, and then what may stand in for it.
std::vector<Candidate> candidates_of(const Search& search) {
  const History history = search.tiers[0]->catalog().history();
  std::vector<Candidate> candidates;
  for (std::size_t tier = 0; tier < search.tiers.size(); ++tier) {
    for (auto& [version, selector] : search.tiers[tier]->list(history))
      candidates.push_back({version, std::move(selector), tier});
  }
  std::ranges::stable_sort(candidates, std::greater{}, &Candidate::version);
  const std::string number = std::to_string(history.current);
  const auto first = std::ranges::find(candidates, number, &Candidate::selector);
  const std::size_t tier = first == candidates.end() ? 0 : first->tier;
  if (first != candidates.end()) candidates.erase(first);
  candidates.insert(candidates.begin(), {history.current, tier > 0 ? number : "", tier});
  return candidates;
}

/// Collective. If a later tier has the current version too, a damaged block is fetched from there,
/// and not the whole version. Returns that candidate.
const Candidate* stack_copy(Comm& comm, const Search& search,
                            const std::vector<Candidate>& candidates, const Located& version,
                            BlockSource& source) {
  const auto copy = std::ranges::find_if(candidates, [&](const Candidate& one) {
    return one.tier > candidates[0].tier &&
           one.selector == std::to_string(version.manifest.version);
  });
  if (copy == candidates.end()) return nullptr;
  const Tier& tier = *search.tiers[copy->tier];
  Located there{comm.from_root("restore: find a copy",
                               [&] { return tier.folder_of(copy->version).string(); }),
                {},
                version.manifest};
  source.stack_on(tier.open(std::move(there)));
  return &*copy;
}

/// With the metrics that have been attached since.
std::vector<std::string> diverged_now(const Located& version) {
  Summary summary = listing_of(version.manifest);
  FirstError().attempt([&] { place_listing({}, read_marks(stats_home(version)), summary); });
  return std::move(summary.diverged);
}

std::string remedy_for_divergence(const Search& search) {
  std::optional<Listing> good;
  fs::path run;
  for (const auto& tier : search.tiers) {
    const Catalog catalog = tier->catalog();
    if (run.empty()) run = catalog.paths().root();
    for (Listing& one : catalog.list()) {
      if (one.problem.empty() && one.diverged.empty() && catalog.history().is_live(one.version) &&
          (!good || one.version > good->version))
        good = std::move(one);
    }
  }
  if (!good) return "no good version is left";
  return fmt::format("the last good one is version {} at step {}: `shardkeep switch {}@{}`",
                     good->version, good->step, run.string(),
                     good->snapshot.empty() ? std::to_string(good->version) : good->snapshot);
}

}  // namespace

void warn_if_diverged(const std::string& subject, const std::vector<std::string>& diverged,
                      const Search& search, const Log& log) {
  if (diverged.empty()) return;
  std::string remedy = "see `shardkeep ls` for the last good version";
  FirstError().attempt([&] { remedy = remedy_for_divergence(search); });
  log.warning("{} has DIVERGED: {}{} not finite; {}", subject, printable(diverged[0]),
              diverged.size() > 1 ? fmt::format(" and {} more are", diverged.size() - 1) : " is",
              remedy);
}

std::optional<Found> restore_newest(Comm& comm, std::string_view phase, const Search& search,
                                    const State& state, Selection selection, Scratch& scratch,
                                    const Log& log) {
  const std::string fingerprint = load_fingerprint(selection.load);
  if (!search.safetensors.empty()) {
    std::shared_ptr<BlockSource> source;
    comm.run_phase(phase, [&] { source = open_safetensors(search.safetensors); }, fingerprint);
    return Found{.restored = restore_state(comm, source, state, selection, scratch),
                 .provenance = source->info().provenance};
  }
  selection.may_fall_back = search.selector.empty();
  const auto share_candidates = [&] {
    return comm.from_root("restore: list the versions", [&] { return candidates_of(search); });
  };
  // With one tier, nothing is listed unless the current version is damaged.
  const bool listed = search.tiers.size() > 1;
  std::vector candidates(1, Candidate{0, search.selector});
  if (listed) candidates = share_candidates();
  std::vector<PassedOver> damaged;
  std::vector<std::string> causes;
  const auto pass_over = [&](Version version, const std::string& cause) {
    log.error("version {} is DAMAGED: {}", version, cause);
    damaged.push_back({version, cause});
    causes.push_back(cause);
  };
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    Version tried = 0;
    try {
      const Tier& tier = *search.tiers[candidates[i].tier];
      auto version = share_version(
          comm, phase, [&] { return tier.find(candidates[i].selector); }, fingerprint);
      if (!version) return std::nullopt;
      tried = version->manifest.version;
      const auto diverged = comm.is_root() ? diverged_now(*version) : std::vector<std::string>();
      const auto source = tier.open(listed ? *version : std::move(*version));
      // Carried components are linked, so they need one place that has the version whole.
      const bool may_stack = listed && i == 0 && selection.others != OtherComponents::carried;
      const Candidate* copy =
          may_stack ? stack_copy(comm, search, candidates, *version, *source) : nullptr;
      Found found{restore_state(comm, source, state, selection, scratch), candidates[i].selector,
                  candidates[i].tier, source->info().provenance};
      if (copy != nullptr) {
        const auto bridged = source->bridged_damage();
        const auto all = comm.all_gather(
            std::vector<std::string>(bridged ? 1 : 0, bridged ? bridged->what() : ""));
        if (!all.empty()) {
          pass_over(tried, all[0]);
          found.selector = copy->selector;
          found.tier = copy->tier;
        }
      }
      if (!damaged.empty() && tried != damaged[0].version) {
        log.warning("FELL BACK to version {} at step {}; the steps after it are lost",
                    found.restored.version, found.restored.step);
      }
      warn_if_diverged(fmt::format("version {}", tried), diverged, search, log);
      found.restored.passed_over = std::move(damaged);
      return found;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged || !selection.may_fall_back) {
        if (damaged.empty()) throw;
        throw Error(
            error.kind(),
            fmt::format("{}\n  This was a fallback, after:{}", error.cause(), bullets(causes)),
            error.site());
      }
      if (i == 0 && !listed) {
        candidates = share_candidates();
        // A writer may have moved on. Its new version then comes next, and the tried one is done.
        if (tried != 0 && tried != candidates[0].version) {
          std::erase(candidates, Candidate{tried, std::to_string(tried)});
          candidates.insert(candidates.begin(), {tried, {}});
        }
      }
      if (candidates.size() == 1) throw;
      pass_over(candidates[i].version, error.what());
    }
  }
  fail(ErrorKind::damaged, "no version or snapshot is whole:{}", bullets(causes));
}

}  // namespace shardkeep
