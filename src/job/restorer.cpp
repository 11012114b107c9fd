#include "job/restorer.hpp"

#include <fmt/ranges.h>

#include <ranges>

#include "base/json.hpp"
#include "base/secrets.hpp"
#include "policy/launcher.hpp"

namespace shardkeep {
namespace {

std::vector<ConfigChange> config_changes(const Json& stored, const Json& current) {
  if (current.is_null()) return {};
  std::map<std::string, ConfigChange> all;
  for (auto& [key, value] : flatten(without_secrets(stored))) all[key].stored = std::move(value);
  for (auto& [key, value] : flatten(current)) all[key].current = std::move(value);
  std::vector<ConfigChange> changes;
  for (auto& [key, change] : all) {
    // Comparing the stored spelling makes NaN equal to itself.
    if (change.stored && change.current && encode(*change.stored) == encode(*change.current))
      continue;
    change.key = key;
    changes.push_back(std::move(change));
  }
  return changes;
}

std::string shown(const std::optional<Json>& value) {
  return value ? printable(fmt::format("{:.200}", to_text(*value))) : "not set";
}

}  // namespace

std::optional<Restored> Restorer::restore(const State& state, const Resume& resume) {
  const WarmStart& start = resume.init_from;
  context.comm.run_phase(
      "restore",
      [&] {
        if (!resume.load.skip.empty()) {
          fail(ErrorKind::misuse,
               "a resume cannot skip tensors, which would lose them; only a warm start can");
        }
        if (context.options.hooks.on_restore_start) context.options.hooks.on_restore_start();
      },
      fmt::format("{}; init from {:?}, scope {}, {}", load_fingerprint(resume.load), start.address,
                  static_cast<int>(start.scope), load_fingerprint(start.load)));
  auto restored = resume_own(state, resume.load);
  if (!restored && !start.address.empty()) restored = warm_start(state, start);
  if (restored) {
    report(*restored);
  } else {
    HeldComponents(context.comm, lazy_members(state)).adopt(context.comm, nullptr, {});
  }
  context.comm.run_phase("restore: hook", [&] {
    if (context.options.hooks.on_restore_end) context.options.hooks.on_restore_end(restored);
  });
  return restored;
}

std::optional<VersionInfo> Restorer::describe() const {
  Search search = run.search();
  search.slots = run.local();
  // A restore would find a local save's damage too late for a program that is sized by this.
  search.check_slots = true;
  const auto found = find_newest(context.comm, search, [](const Found&) {}, context.log);
  if (!found) return std::nullopt;
  VersionInfo info = found->source->info();
  if (found->candidate.tier != run.local()) return info;
  // If it has become a version, that tells more, unless it is damaged.
  if (!run.local()->unsaved_of(*found->source)) {
    FirstError().attempt([&] {
      if (const auto version = run.folder().current_version(context.comm)) info = version->info();
    });
  }
  info.local = true;
  info.version = found->candidate.version;
  return info;
}

std::optional<Restored> Restorer::resume_own(const State& state, const Load& load) {
  Comm& comm = context.comm;
  LocalTier* local = run.local();
  Place place{run.search()};
  if (lazy_members(state).empty()) place.search.slots = local;
  bool has_touched = false;
  const Selection selection{.load = load,
                            .others = context.options.carry_components
                                          ? OtherComponents::carried
                                          : OtherComponents::unexpected,
                            .before_loading = [&] {
                              has_touched = true;
                              if (place.search.slots != nullptr) local->note_attempt();
                              before_loading();
                            }};
  std::optional<Loaded> loaded;
  FirstError outcome;
  outcome.attempt([&] {
    loaded =
        load_newest(comm, place, state, selection, context.scratch, context.log,
                    [&](const SlotSource& save) { require_components(state, save.description()); });
  });
  if (local != nullptr) local->end_search(comm, place.search.slots != nullptr);
  if (outcome.get()) throw Error(*outcome.get());
  if (!loaded) {
    comm.on_root("restore: find", [&] {
      if (run.writer()->catalog().has_saved())
        fail_at(run.writer()->paths().root(), ErrorKind::damaged, "the run has vanished");
      if (!has_touched) return;
      fail(ErrorKind::damaged,
           "a local save changed while it was being read; the tensors' contents are now "
           "unspecified");
    });
    return std::nullopt;
  }

  auto& [found, restored] = *loaded;
  stop_if_orphaned();
  found.candidate.tier->resume_from(comm, found);
  if (restored.local) unsaved = local->unsaved_of(*found.source);
  comm.on_root("restore: keep the config and tokenizer", [&] { run.start_from(loaded->found); });
  restored.config_changes = config_changes(restored.config, context.options.config);
  context.log.info("resumed from {} at step {}; the rank count was {} and is {}",
                   restored.local ? "a local save" : fmt::format("version {}", restored.version),
                   restored.step, restored.saved_ranks, comm.size());
  return std::move(restored);
}

void Restorer::require_components(const State& state, const Description& description) const {
  if (!description.carries_components) return;
  auto lacking = component_names(state);
  std::erase_if(lacking, [&](const std::string& name) {
    return std::ranges::binary_search(description.components, name);
  });
  if (context.comm.all(lacking.empty())) return;
  const auto version = run.folder().current_version(context.comm);
  context.comm.run_phase("restore: find carried components", [&] {
    for (const std::string& name : lacking) {
      const auto is_of_it = [&](const TensorInfo& tensor) { return tensor.key.component == name; };
      if (version && (version->info().values.contains(name) ||
                      std::ranges::any_of(version->info().tensors, is_of_it))) {
        fail(ErrorKind::damaged, "its job did not hold {:?}, which the version has", name);
      }
    }
  });
}

Restored Restorer::warm_start(const State& state, const WarmStart& start) const try {
  const bool whole = start.scope == Scope::everything;
  auto loaded =
      load_newest(context.comm, share_address(context.comm, start.address, start.s3), state,
                  {.load = start.load,
                   .scope = start.scope,
                   .others = whole ? OtherComponents::unexpected : OtherComponents::skipped,
                   .warm_start = true,
                   .before_loading = before_loading},
                  context.scratch, context.log);
  if (!loaded) fail_at(start.address, ErrorKind::absent, "there is no checkpoint here");
  Restored restored = std::move(loaded->restored);
  if (restored.loaded.empty()) {
    fail_at(start.address, ErrorKind::mismatch,
            "a warm start found nothing there to load into this state");
  }
  context.comm.on_root("restore: keep the config and tokenizer",
                       [&] { run.start_from(loaded->found); });
  restored.origin = Origin::warm_start;
  if (!whole) {
    restored.step = 0;
    restored.epoch.reset();
  }
  context.log.info("warm start from {}: loaded {} keys and skipped {}", printable(start.address),
                   restored.loaded.size(), restored.skipped.size());
  return restored;
} catch (const Error& error) {
  if (error.kind() != ErrorKind::absent) throw;
  throw Error(error.kind(), error.cause() + ", and it is init_from", error.site());
}

void Restorer::report(const Restored& restored) const {
  const auto some = [](const std::vector<std::string>& keys) {
    constexpr std::size_t most = 8;
    return printable(
        fmt::format("{}{}", fmt::join(keys | std::views::take(most), ", "),
                    keys.size() > most ? fmt::format(" and {} more", keys.size() - most) : ""));
  };
  if (!restored.missing.empty())
    context.log.warning("not in the checkpoint: {}", some(restored.missing));
  if (!restored.unexpected.empty())
    context.log.warning("not in the state: {}", some(restored.unexpected));
  if (!restored.started.empty())
    context.log.info("started for new ranks: {}", some(restored.started));
  if (!restored.dropped.empty())
    context.log.info("dropped with ranks that are gone: {}", some(restored.dropped));
  if (restored.config.empty()) return;  // As after an import, when every key is new.
  for (const auto& [key, stored, current] : restored.config_changes) {
    context.log.warning("config {}: was {}, and is now {}", printable(key), shown(stored),
                        shown(current));
  }
}

}  // namespace shardkeep
