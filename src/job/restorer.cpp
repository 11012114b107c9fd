#include "job/restorer.hpp"

#include <fmt/ranges.h>

#include <ranges>

#include "base/json.hpp"
#include "policy/launcher.hpp"
#include "store/s3/pull.hpp"

namespace shardkeep {
namespace {

std::vector<ConfigChange> config_changes(const Json& stored, const Json& current) {
  if (current.is_null()) return {};
  std::map<std::string, ConfigChange> all;
  for (auto& [key, value] : flatten(stored)) all[key].stored = std::move(value);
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

std::optional<Restored> Restorer::run(const State& state, const Resume& resume) const {
  const WarmStart& start = resume.init_from;
  comm.run_phase(
      "restore",
      [&] {
        if (!resume.load.skip.empty()) {
          fail(ErrorKind::misuse,
               "a resume cannot skip tensors, which would lose them; only a warm start can");
        }
        if (options.hooks.on_restore_start) options.hooks.on_restore_start();
      },
      fmt::format("{}; init from {:?}, scope {}, {}", load_fingerprint(resume.load), start.address,
                  static_cast<int>(start.scope), load_fingerprint(start.load)));
  auto restored = resume_own(state, resume.load);
  if (!restored && !start.address.empty()) restored = warm_start(state, start);
  restored ? report(*restored) : PausedComponents(comm, lazy_members(state)).adopt(nullptr, {});
  comm.run_phase("restore: hook", [&] {
    if (options.hooks.on_restore_end) options.hooks.on_restore_end(restored);
  });
  return restored;
}

std::optional<Restored> Restorer::resume_own(const State& state, const Load& load) const {
  const auto others =
      options.carry_components ? OtherComponents::carried : OtherComponents::unexpected;
  Search search{writer == nullptr ? RunPaths({}) : writer->paths()};
  if (bucket) search.bucket = bucket->paths;
  if (writer != nullptr) search.own = &writer->catalog();
  auto found = restore_newest(comm, "restore: find", search, state,
                              {.load = load, .others = others, .before_loading = before_loading},
                              scratch, log);
  if (!found) {
    comm.on_root("restore: find", [&] {
      if (writer->catalog().has_saved())
        fail_at(writer->paths().root(), ErrorKind::damaged, "the run has vanished");
    });
    return std::nullopt;
  }
  if (found->in_bucket || !found->restored.passed_over.empty()) {
    stop_if_orphaned();
    comm.on_root("restore: record the fallback", [&] { record(*found); });
  }
  Restored restored = std::move(found->restored);
  if (found->in_bucket)
    log.info("read version {} from {}", restored.version, bucket->paths.root().string());
  restored.config_changes = config_changes(restored.config, options.config);
  log.info("resumed from version {} at step {}; the rank count was {} and is {}", restored.version,
           restored.step, restored.saved_ranks, comm.size());
  return restored;
}

void Restorer::record(const Found& found) const {
  const Restored& restored = found.restored;
  if (!found.in_bucket) return (void)writer->switch_to(found.selector, restored.passed_over);
  const bool is_current = restored.version == writer->history().current;
  // The folder does without the current version until the next save, unless that needs its files.
  if (is_current && !options.carry_components) return writer->set_aside(restored.version);
  pull_version(*bucket, require(bucket->paths, found.selector), *writer);
  is_current ? writer->store_caught_up()
             : (void)writer->switch_to(std::to_string(restored.version), restored.passed_over);
}

Restored Restorer::warm_start(const State& state, const WarmStart& start) const {
  const bool whole = start.scope == Scope::everything;
  auto found = restore_newest(
      comm, "restore: find init_from", share_address(comm, start.address, start.s3), state,
      {.load = start.load,
       .scope = start.scope,
       .others = whole ? OtherComponents::unexpected : OtherComponents::skipped,
       .warm_start = true,
       .before_loading = before_loading},
      scratch, log);
  if (!found)
    fail_at(start.address, ErrorKind::absent, "there is no checkpoint here, and it is init_from");
  Restored restored = std::move(found->restored);
  if (restored.loaded.empty()) {
    fail_at(start.address, ErrorKind::mismatch,
            "a warm start found nothing there to load into this state");
  }
  restored.origin = Origin::warm_start;
  if (!whole) {
    restored.step = 0;
    restored.epoch.reset();
  }
  log.info("warm start from {}: loaded {} keys and skipped {}", printable(start.address),
           restored.loaded.size(), restored.skipped.size());
  return restored;
}

void Restorer::report(const Restored& restored) const {
  const auto some = [](const std::vector<std::string>& keys) {
    constexpr std::size_t most = 8;
    return printable(
        fmt::format("{}{}", fmt::join(keys | std::views::take(most), ", "),
                    keys.size() > most ? fmt::format(" and {} more", keys.size() - most) : ""));
  };
  if (!restored.missing.empty()) log.warning("not in the checkpoint: {}", some(restored.missing));
  if (!restored.unexpected.empty()) log.warning("not in the state: {}", some(restored.unexpected));
  if (!restored.started.empty()) log.info("started for new ranks: {}", some(restored.started));
  if (!restored.dropped.empty())
    log.info("dropped with ranks that are gone: {}", some(restored.dropped));
  for (const auto& [key, stored, current] : restored.config_changes) {
    log.warning("config {}: was {}, and is now {}", printable(key), shown(stored), shown(current));
  }
}

}  // namespace shardkeep
