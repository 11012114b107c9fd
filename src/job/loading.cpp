#include "job/loading.hpp"

#include "catalog/divergence.hpp"
#include "catalog/marks.hpp"
#include "catalog/snapshots.hpp"
#include "formats/detect.hpp"
#include "formats/safetensors.hpp"
#include "store/s3/remote_run.hpp"

namespace shardkeep {
namespace {

/// With the metrics that have been attached since.
std::vector<std::string> diverged_now(const Located& version) {
  Summary summary = listing_of(version.manifest);
  FirstError().attempt([&] { place_listing({}, read_marks(stats_home(version)), summary); });
  return std::move(summary.diverged);
}

std::string remedy_for_divergence(const Search& search) {
  std::vector catalogs{search.folder->catalog()};
  for (const auto& tier : search.copies) {
    if (const auto* copy = dynamic_cast<FolderTier*>(tier.get()))
      catalogs.push_back(copy->catalog());
  }
  std::optional<Listing> good;
  for (const Catalog& catalog : catalogs) {
    for (Listing& one : catalog.list()) {
      if (one.problem.empty() && one.diverged.empty() && catalog.history().is_live(one.version) &&
          (!good || one.version > good->version))
        good = std::move(one);
    }
  }
  if (!good) return "no good version is left";
  return fmt::format("the last good one is version {} at step {}: `shardkeep switch {}@{}`",
                     good->version, good->step, search.folder->paths().root().string(),
                     good->snapshot.empty() ? std::to_string(good->version) : good->snapshot);
}

/// For rank 0. It names the last good version.
void warn_if_diverged(const Search& search, const Loaded& loaded, const Log& log) {
  const Restored& restored = loaded.restored;
  const auto* version = dynamic_cast<const FolderSource*>(loaded.found.source.get());
  auto diverged =
      version != nullptr ? diverged_now(version->version()) : diverged_metrics(restored.metrics);
  // A slot does not say whether its tensors are finite, and the version before it does.
  if (restored.local && diverged.empty()) diverged = search.slots->diverged_before();
  if (diverged.empty()) return;
  std::string remedy = "see `shardkeep ls` for the last good version";
  FirstError().attempt([&] { remedy = remedy_for_divergence(search); });
  log.warning("{} has DIVERGED: {}{} not finite; {}",
              restored.local ? "the local save" : fmt::format("version {}", restored.version),
              printable(diverged[0]),
              diverged.size() > 1 ? fmt::format(" and {} more are", diverged.size() - 1) : " is",
              remedy);
}

}  // namespace

Place share_address(Comm& comm, const std::string& text, const S3& s3) {
  const auto parts = comm.from_root("read an address", [&]() -> std::vector<std::string> {
    if (const auto weights = find_safetensors(text))
      return {text, "", fs::absolute(*weights).string()};
    if (is_torch_source(text)) {
      fail_at(text, ErrorKind::unsupported,
              "it needs PyTorch's own readers; make a run of it with `shardkeep import`, and name "
              "that");
    }
    const Address address = Address::parse(text);
    return {anchored(address.run).string(), address.selector, ""};
  });
  Place place{{.selector = parts[1]}, parts[2]};
  comm.run_phase("connect to the bucket", [&] {
    place.search.folder = std::make_shared<FolderTier>(paths_of_run(parts[0], s3));
  });
  return place;
}

std::optional<Loaded> load_newest(Comm& comm, const Place& place, const State& state,
                                  Selection selection, Scratch& scratch, const Log& log,
                                  const std::function<void(const SlotSource&)>& admit) {
  const Search& search = place.search;
  selection.tell = [&](const std::string& note) { log.info("{}", printable(note)); };
  Loaded loaded;
  const auto load = [&](const Found& found) {
    const auto* slots = dynamic_cast<const SlotSource*>(found.source.get());
    if (slots != nullptr) admit(*slots);
    loaded.restored = restore_state(comm, found.source, state, selection, scratch);
    loaded.restored.local = slots != nullptr;
    if (slots != nullptr) loaded.restored.version = found.candidate.version;
  };
  if (!place.safetensors.empty()) {
    comm.run_phase("restore: open",
                   [&] { loaded.found.source = open_safetensors(place.safetensors); });
    load(loaded.found);
    return loaded;
  }
  selection.may_fall_back = search.selector.empty();
  auto found = find_newest(comm, search, load, log);
  if (!found) return std::nullopt;
  loaded.found = std::move(*found);
  Restored& restored = loaded.restored;
  restored.passed_over = loaded.found.passed_over;
  if (!restored.passed_over.empty() && restored.version != restored.passed_over[0].version) {
    log.warning("FELL BACK to version {} at step {}; the steps after it are lost", restored.version,
                restored.step);
  }
  if (comm.is_root()) warn_if_diverged(search, loaded, log);
  return loaded;
}

}  // namespace shardkeep
