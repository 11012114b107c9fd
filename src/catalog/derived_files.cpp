#include "catalog/derived_files.hpp"

#include <ranges>

#include "base/error.hpp"
#include "base/folder.hpp"

namespace shardkeep {
namespace {

/// Empty for what is no regular file.
std::optional<std::string> read_derived(const fs::path& path) {
  try {
    return read_file(path, max_manifest_bytes);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    return "";
  }
}

/// However an editor has laid it out.
bool holds_config(const std::string& text, const Json& config) {
  try {
    return parse_json(text) == encode(config.is_null() ? Json::object() : config);
  } catch (const Error&) {
    return false;
  }
}

bool holds_config_of_a_version(const std::string& text, const Catalog& run) {
  const auto versions = run.versions();
  return std::ranges::any_of(versions | std::views::reverse, [&](Version version) {
    const auto manifest = sound_manifest(run.paths().version(version));
    return manifest && holds_config(text, manifest->config);
  });
}

/// The new name follows from the text, so a program that writes it at every save leaves one copy.
void keep_users_file(const fs::path& path, const std::string& text, const Log& log) {
  const std::string mark = text.empty() ? random_id() : to_hex(checksum(text));
  const fs::path kept = fmt::format("{}.kept-{}", path.string(), mark.substr(0, 8));
  rename_path(path, kept);
  log.warning("{} disagreed with the history and is rewritten; what it had is now {}",
              path.string(), kept.filename().string());
}

}  // namespace

void rewrite_derived_files(const WriterLock& lock, const Catalog& run,
                           const std::optional<Json>& config, bool expects_agreement,
                           const Log& log) {
  const auto rewrite = [&](const fs::path& path, const std::string& text, bool disagreed) {
    if (expects_agreement && disagreed) {
      log.warning("{} disagreed with the history and is rewritten; editing it changes nothing",
                  path.string());
    }
    lock.replace(path, text);
  };
  const RunPaths& paths = run.paths();
  const Version current = run.history().current;
  if (const auto text = read_derived(paths.latest()); text != latest_text(current)) {
    const auto number = text ? parse_latest(*text) : std::nullopt;
    if (text && !number) keep_users_file(paths.latest(), *text, log);
    rewrite(paths.latest(), latest_text(current), number && number != current);
  }
  if (!config) return;
  if (const auto text = read_derived(paths.config()); !text || !holds_config(*text, *config)) {
    const bool is_ours = text && holds_config_of_a_version(*text, run);
    if (text && !is_ours) keep_users_file(paths.config(), *text, log);
    rewrite(paths.config(), config_text(*config), is_ours);
  }
}

}  // namespace shardkeep
