#include "catalog/new_run.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/folder.hpp"
#include "base/text.hpp"
#include "catalog/catalog.hpp"
#include "catalog/marks.hpp"

namespace shardkeep {
namespace {

/// Also a run that has lost its history, or whose history is damaged.
bool is_run(const RunPaths& paths) {
  std::error_code unknown;
  if (!fs::is_directory(paths.root(), unknown)) return false;
  const bool has_history = fs::is_regular_file(paths.history(), unknown);
  if (fs::exists(paths.lock(), unknown) && (has_history || read_latest(paths))) return true;
  if (has_history && !Catalog(paths).history_problem()) return true;
  const auto has_manifest = [&](const std::string& name) {
    return fs::exists(paths.snapshot(name) / manifest_name, unknown);
  };
  return (fs::is_directory(paths.versions(), unknown) && !paths.version_folders().empty()) ||
         (fs::is_directory(paths.snapshots(), unknown) &&
          std::ranges::any_of(paths.snapshot_names(), has_manifest));
}

void require_no_selector(const fs::path& run) {
  const std::string name = run.filename();
  const auto at = name.rfind('@');
  if (at == std::string::npos || at == 0) return;
  const std::string selector = name.substr(at + 1);
  const fs::path meant = run.parent_path() / name.substr(0, at);
  if (!parse_integer(selector) && !selector.starts_with("step=") && !is_run(RunPaths(meant)))
    return;
  fail_at(run, ErrorKind::misuse,
          "this names a version, and a run's folder is needed. To go on from that version, call "
          "`shardkeep switch` on it and open {}; to start another run from it, make it init_from",
          meant.string());
}

void require_outside_runs(const fs::path& run) {
  for (const fs::path& part : {run, run.parent_path()}) {
    const RunPaths above(part.parent_path());
    if ((part == above.versions() || part == above.snapshots()) && is_run(above)) {
      fail_at(run, ErrorKind::misuse, "it is a part of the run {}; open that folder",
              above.root().string());
    }
  }
}

void require_our_names_free(const RunPaths& paths) {
  std::vector ours{paths.history(), paths.latest(),          paths.config(),
                   paths.stats(),   paths.abandoned_stats(), paths.local_lineage(),
                   paths.plots(),   paths.versions(),        paths.snapshots()};
  if (!has_only_onward_pins(paths)) ours.push_back(paths.marks());  // An evaluator may come first.
  // A writer that was killed at its start may have left these.
  if (!fs::exists(paths.lock()))
    ours.insert(ours.end(), {paths.writer(), paths.save_request(), paths.stop_request()});
  for (const fs::path& path : ours) {
    if (!fs::exists(fs::symlink_status(path)) || (is_real_folder(path) && fs::is_empty(path)))
      continue;
    fail_at(paths.root(), ErrorKind::misuse,
            "it is no run, and a run would write over its {}. Give the run a folder of its own, "
            "such as {}, or move that away",
            path.filename().string(), (paths.root() / "shardkeep").string());
  }
}

bool fits_any(std::string_view name, std::initializer_list<std::string_view> patterns) {
  return std::ranges::any_of(patterns, [&](auto pattern) { return matches(pattern, name); });
}

/// Of DCP, torch.save, Lightning, Hugging Face, DeepSpeed, Megatron, BigGraph, Keras and Orbax.
bool is_checkpoint_file(std::string_view name) {
  return fits_any(name,
                  {".metadata", "*.distcp", "*.pt", "*.pth", "*.pth.tar", "*.ckpt", "*.safetensors",
                   "pytorch_model*.bin", "adapter_model.bin", "trainer_state.json",
                   "latest_checkpointed_iteration.txt", "checkpoint_version.txt", "*.keras",
                   "*.weights.h5", "*.ckpt*.index", "_CHECKPOINT_METADATA"});
}

/// A folder of data may have .pt files too, so only those named like a checkpoint are searched.
bool may_hold_checkpoint(std::string_view name) {
  return (!name.empty() && name.back() >= '0' && name.back() <= '9') ||
         fits_any(name, {"*checkpoint*", "*ckpt*", "last", "best", "final", "lightning_logs"});
}

std::optional<fs::path> find_checkpoint(const fs::path& folder, int levels) {
  std::error_code unreadable;
  for (fs::directory_iterator entry(folder, unreadable), end; !unreadable && entry != end;
       entry.increment(unreadable)) {
    const std::string name = entry->path().filename();
    if (is_checkpoint_file(name)) return entry->path();
    if (levels == 0 || !may_hold_checkpoint(name)) continue;
    if (auto found = find_checkpoint(entry->path(), levels - 1)) return found;
  }
  return std::nullopt;
}

}  // namespace

void require_expanded(const fs::path& path) {
  std::error_code unknown;
  // What lies above the working folder exists, whatever it is called.
  const fs::path own = fs::absolute(path, unknown).lexically_proximate(fs::current_path(unknown));
  for (bool is_first = true; const fs::path& part : own) {
    const std::string name = part;
    if (name == "~" || (std::exchange(is_first, false) && name.starts_with('~')) ||
        name.starts_with('$')) {
      fail_at(path, ErrorKind::misuse,
              "no shell has expanded its {}; give the full path, as from os.path.expanduser or "
              "expandvars",
              name);
    }
  }
}

void require_untrained(const fs::path& run) {
  for (const Summary& one : Catalog(run).list()) {
    if (one.snapshot.empty() && (one.step > 0 || !one.problem.empty())) {
      fail_at(run, ErrorKind::misuse,
              "the run has trained versions, whose place an import would take; import into a new "
              "run");
    }
  }
}

void check_run_folder(const fs::path& run) {
  if (Catalog(run).is_single_version()) {
    fail_at(run, ErrorKind::misuse, "it has a manifest.json, so it is one version and not a run");
  }
  if (is_run(RunPaths(run))) return;
  fs::path folder = fs::absolute(run).lexically_normal();
  if (!folder.has_filename()) folder = folder.parent_path();
  require_expanded(folder);
  if (folder.native().ends_with('\r') || folder.native().ends_with('\n'))
    fail_at(run, ErrorKind::misuse, "its name ends in a line break, as from a script with CRLF");
  if (std::ranges::find(folder, "s3:") != folder.end())
    fail(ErrorKind::misuse, "this needs a folder, and not an address; see save_to and load_from");
  require_no_selector(folder);
  require_outside_runs(folder);
  try {
    if (const auto found = find_checkpoint(folder, 3)) {
      fail_at(run, ErrorKind::misuse,
              "it is no run, and has another program's checkpoint, {}, from which a run would not "
              "resume. Give the run a folder of its own, such as {}; `shardkeep import` or "
              "init_from brings the weights there",
              found->lexically_relative(folder).string(), (run / "shardkeep").string());
    }
    require_our_names_free(RunPaths(run));
  } catch (const Error&) {
    if (!is_run(RunPaths(run))) throw;  // Another job may have started one just now.
  }
}

}  // namespace shardkeep
