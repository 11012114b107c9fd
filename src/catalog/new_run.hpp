#pragma once

#include "catalog/paths.hpp"

namespace shardkeep {

/// Passes a run, and a place where one may be started. It is `misuse` where a new run would
/// overwrite someone's files, or where the name or the contents suggest that a resume was meant.
void check_run_folder(const fs::path& run);

/// `misuse` if the run has trained versions. An import becomes the current version, so a resume
/// would take it, and retention keep it first.
void require_untrained(const fs::path& run);

/// `misuse` if a path has a `~` or a variable that no shell has expanded.
void require_expanded(const fs::path& path);

}  // namespace shardkeep
