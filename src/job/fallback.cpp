#include "job/fallback.hpp"

#include "base/text.hpp"
#include "base/wire.hpp"

namespace shardkeep {
namespace {

using Candidate = std::pair<Version, std::string>;  // Its number and its selector.

/// The current version, and then what may stand in for it.
std::vector<Candidate> candidates_in(const Catalog& catalog) {
  const History& history = catalog.history();
  std::vector<Candidate> candidates{{history.current, {}}};
  if (catalog.is_single_version()) return candidates;
  for (const Version version : catalog.versions()) {
    if (version < history.current && history.is_live(version))
      candidates.emplace_back(version, std::to_string(version));
  }
  for (const auto& name : catalog.paths().snapshot_names()) {
    const auto manifest = sound_manifest(catalog.paths().snapshot(name));
    if (manifest && manifest->run_id == history.run_id && manifest->version <= history.current &&
        !history.abandoned.contains(manifest->version)) {
      candidates.emplace_back(manifest->version, name);
    }
  }
  std::ranges::stable_sort(candidates, std::greater{}, &Candidate::first);
  return candidates;
}

}  // namespace

Address share_address(Comm& comm, const std::string& text) {
  const auto [run, selector] =
      wire::unpack<std::pair<std::string, std::string>>(comm.from_root("read an address", [&] {
        const Address address = Address::parse(text);
        return wire::pack(address.run.string(), address.selector);
      }));
  return {run, selector};
}

std::optional<Found> restore_newest(Comm& comm, std::string_view phase, const Address& address,
                                    const State& state, Selection selection, Scratch& scratch,
                                    const Log& log) {
  selection.may_fall_back = address.selector.empty();
  std::vector<Candidate> candidates{{0, address.selector}};
  std::vector<PassedOver> damaged;
  std::vector<std::string> causes;
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    Version tried = 0;
    try {
      const auto source = share_version(
          comm, phase, [&] { return locate({address.run, candidates[i].second}); },
          load_terms(selection.load));
      if (!source) return std::nullopt;
      tried = source->info().version;
      Found found{restore_state(comm, source, state, selection, scratch), candidates[i].second};
      if (!damaged.empty()) {
        log.warning("FELL BACK to version {} at step {}; the steps after it are lost",
                    found.restored.version, found.restored.step);
      }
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
      if (i == 0) {
        candidates =
            wire::unpack<std::vector<Candidate>>(comm.from_root("restore: find a fallback", [&] {
              return wire::pack(candidates_in(Catalog(address.run)));
            }));
        // A writer may have moved on. Its new version then comes next, and the tried one is done.
        if (tried != 0 && tried != candidates[0].first) {
          std::erase(candidates, Candidate{tried, std::to_string(tried)});
          candidates.insert(candidates.begin(), {tried, {}});
        }
        if (candidates.size() == 1) throw;
      }
      log.error("version {} is DAMAGED: {}", candidates[i].first, error.what());
      damaged.push_back({candidates[i].first, error.what()});
      causes.emplace_back(error.what());
    }
  }
  fail(ErrorKind::damaged, "no version or snapshot is whole:{}", bullets(causes));
}

}  // namespace shardkeep
