#include "job/fallback.hpp"

#include "base/text.hpp"
#include "base/wire.hpp"
#include "formats/safetensors.hpp"
#include "store/s3/remote_run.hpp"

namespace shardkeep {
namespace {

struct Candidate {
  Version version = 0;
  std::string selector;
  bool in_bucket = false;

  bool operator==(const Candidate&) const = default;
  static auto fields(auto& self) { return std::tie(self.version, self.selector, self.in_bucket); }
};

/// Adds what one copy of the run has of a history's current version and of its past.
void add_candidates(const Catalog& copy, const History& history, bool in_bucket,
                    std::vector<Candidate>& candidates) {
  for (const Version version : copy.versions()) {
    if (history.is_live(version))
      candidates.push_back({version, std::to_string(version), in_bucket});
  }
  for (const auto& name : copy.paths().snapshot_names()) {
    const auto manifest = sound_manifest(copy.paths().snapshot(name), copy.paths().storage());
    if (manifest && manifest->run_id == history.run_id && manifest->version <= history.current &&
        !history.abandoned.contains(manifest->version)) {
      candidates.push_back({manifest->version, name, in_bucket});
    }
  }
}

/// The current version, and then what may stand in for it.
std::vector<Candidate> candidates_of(const Search& search) {
  const Catalog catalog = search.bucket ? *search.own : Catalog(search.run);
  const History& history = catalog.history();
  std::vector<Candidate> candidates;
  if (!catalog.is_single_version()) add_candidates(catalog, history, false, candidates);
  if (search.bucket) add_candidates(Catalog(*search.bucket), history, true, candidates);
  std::ranges::stable_sort(candidates, std::greater{}, &Candidate::version);
  const std::string number = std::to_string(history.current);
  const auto first = std::ranges::find(candidates, number, &Candidate::selector);
  const bool in_bucket = first != candidates.end() && first->in_bucket;
  if (first != candidates.end()) candidates.erase(first);
  candidates.insert(candidates.begin(), {history.current, in_bucket ? number : "", in_bucket});
  return candidates;
}

std::optional<Located> find_candidate(const Search& search, const Candidate& candidate) {
  if (candidate.in_bucket) return require(*search.bucket, candidate.selector);
  if (!search.bucket) return locate(search.run, candidate.selector);
  return search.own->has_saved() ? std::optional(search.own->locate(candidate.selector))
                                 : std::nullopt;
}

}  // namespace

Search share_address(Comm& comm, const std::string& text, const S3& s3) {
  const auto parts = wire::unpack_all<std::string>(comm.from_root("read an address", [&] {
    if (const auto weights = find_safetensors(text))
      return wire::pack(text, std::string(), weights->string());
    const Address address = Address::parse(text);
    return wire::pack(address.run.string(), address.selector, std::string());
  }));
  const std::string& run = parts[0];
  Search search{.run = RunPaths(run), .selector = parts[1], .safetensors = parts[2]};
  if (is_s3_address(run))
    comm.run_phase("connect to the bucket", [&] { search.run = open_run(run, s3); });
  return search;
}

std::optional<Found> restore_newest(Comm& comm, std::string_view phase, const Search& search,
                                    const State& state, Selection selection, Scratch& scratch,
                                    const Log& log) {
  if (!search.safetensors.empty()) {
    std::shared_ptr<BlockSource> source;
    comm.run_phase(
        phase, [&] { source = open_safetensors(search.safetensors); },
        load_fingerprint(selection.load));
    return Found{restore_state(comm, source, state, selection, scratch), {}};
  }
  selection.may_fall_back = search.selector.empty();
  const auto share_candidates = [&] {
    return wire::unpack<std::vector<Candidate>>(comm.from_root(
        "restore: list the versions", [&] { return wire::pack(candidates_of(search)); }));
  };
  std::vector<Candidate> candidates{{0, search.selector}};
  if (search.bucket) candidates = share_candidates();
  std::vector<PassedOver> damaged;
  std::vector<std::string> causes;
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    Version tried = 0;
    try {
      const auto source = share_version(
          comm, phase, [&] { return find_candidate(search, candidates[i]); },
          load_fingerprint(selection.load),
          (candidates[i].in_bucket ? *search.bucket : search.run).storage());
      if (!source) return std::nullopt;
      tried = source->info().version;
      Found found{restore_state(comm, source, state, selection, scratch), candidates[i].selector,
                  candidates[i].in_bucket};
      if (!damaged.empty() && tried != damaged[0].version) {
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
      if (i == 0 && !search.bucket) {
        candidates = share_candidates();
        // A writer may have moved on. Its new version then comes next, and the tried one is done.
        if (tried != 0 && tried != candidates[0].version) {
          std::erase(candidates, Candidate{tried, std::to_string(tried)});
          candidates.insert(candidates.begin(), {tried, {}});
        }
      }
      if (candidates.size() == 1) throw;
      log.error("version {} is DAMAGED: {}", candidates[i].version, error.what());
      damaged.push_back({candidates[i].version, error.what()});
      causes.emplace_back(error.what());
    }
  }
  fail(ErrorKind::damaged, "no version or snapshot is whole:{}", bullets(causes));
}

}  // namespace shardkeep
