#include "job/restorer.hpp"

#include <fmt/ranges.h>

#include <ranges>

#include "base/json.hpp"
#include "base/secrets.hpp"
#include "catalog/divergence.hpp"
#include "job/fallback.hpp"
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

std::optional<Restored> Restorer::restore(const State& state, const Resume& resume) const {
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

std::optional<Restored> Restorer::resume_own(const State& state, const Load& load) const {
  const auto others =
      context.options.carry_components ? OtherComponents::carried : OtherComponents::unexpected;
  const Selection selection{.load = load, .others = others, .before_loading = before_loading};
  auto restored = local.restore(state, selection);
  if (restored && run.writer() != nullptr) {
    // A slot does not say whether its tensors are finite, and the version before it does.
    auto diverged = diverged_metrics(restored->metrics);
    const auto before = run.writer()->pruner().summary_of(restored->version);
    if (diverged.empty() && before) diverged = before->diverged;
    warn_if_diverged("the local save", diverged, {run.tiers()}, context.log);
  }
  if (!restored) restored = resume_version(state, selection);
  if (!restored) return std::nullopt;
  restored->config_changes = config_changes(restored->config, context.options.config);
  context.log.info("resumed from {} at step {}; the rank count was {} and is {}",
                   restored->local ? "a local save" : fmt::format("version {}", restored->version),
                   restored->step, restored->saved_ranks, context.comm.size());
  return restored;
}

std::optional<Restored> Restorer::resume_version(const State& state,
                                                 const Selection& selection) const {
  RunWriter* writer = run.writer();
  auto found = restore_newest(context.comm, "restore: find", {run.tiers()}, state, selection,
                              context.scratch, context.log);
  if (!found) {
    context.comm.on_root("restore: find", [&] {
      if (writer->catalog().has_saved())
        fail_at(writer->paths().root(), ErrorKind::damaged, "the run has vanished");
    });
    return std::nullopt;
  }
  if (found->tier > 0 || !found->restored.passed_over.empty()) {
    stop_if_orphaned();
    context.comm.on_root("restore: record the fallback", [&] {
      const Tier& tier = *run.tiers()[found->tier];
      tier.resume_from(found->restored, found->selector, context.options.carry_components, *writer);
      if (found->tier > 0)
        context.log.info("read version {} from {}", found->restored.version,
                         context.options.load_from.address);
    });
  }
  if (writer != nullptr) writer->start_from(found->provenance);
  return std::move(found->restored);
}

Restored Restorer::warm_start(const State& state, const WarmStart& start) const {
  const bool whole = start.scope == Scope::everything;
  auto found =
      restore_newest(context.comm, "restore: find init_from",
                     share_address(context.comm, start.address, start.s3), state,
                     {.load = start.load,
                      .scope = start.scope,
                      .others = whole ? OtherComponents::unexpected : OtherComponents::skipped,
                      .warm_start = true,
                      .before_loading = before_loading},
                     context.scratch, context.log);
  if (!found)
    fail_at(start.address, ErrorKind::absent, "there is no checkpoint here, and it is init_from");
  Restored restored = std::move(found->restored);
  if (restored.loaded.empty()) {
    fail_at(start.address, ErrorKind::mismatch,
            "a warm start found nothing there to load into this state");
  }
  if (run.writer() != nullptr) run.writer()->start_from(found->provenance);
  restored.origin = Origin::warm_start;
  if (!whole) {
    restored.step = 0;
    restored.epoch.reset();
  }
  context.log.info("warm start from {}: loaded {} keys and skipped {}", printable(start.address),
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
  if (!restored.missing.empty())
    context.log.warning("not in the checkpoint: {}", some(restored.missing));
  if (!restored.unexpected.empty())
    context.log.warning("not in the state: {}", some(restored.unexpected));
  if (!restored.started.empty())
    context.log.info("started for new ranks: {}", some(restored.started));
  if (!restored.dropped.empty())
    context.log.info("dropped with ranks that are gone: {}", some(restored.dropped));
  for (const auto& [key, stored, current] : restored.config_changes) {
    context.log.warning("config {}: was {}, and is now {}", printable(key), shown(stored),
                        shown(current));
  }
}

}  // namespace shardkeep
