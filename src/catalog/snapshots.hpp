#pragma once

#include <string>

#include "catalog/catalog.hpp"

namespace shardkeep {

/// A name that a selector could not tell from a version, or that is too long, is `misuse`.
void check_snapshot_name(const std::string& name);

/// Gives `folder` the version's data files, as hard links or else copies.
void link_data_files(const Located& version, const fs::path& folder);

/// Builds a snapshot aside, from hard links and the stats so far, and renames it into place. A name
/// that is taken is `misuse`. The caller has the run's lock.
void make_snapshot(const Catalog& run, const Located& version, const std::string& name);

/// The same, where `fill` brings the data files.
void build_snapshot(const Catalog& run, const Located& version, const std::string& name,
                    const std::function<void(const fs::path&)>& fill);

/// Makes the snapshot that a version's manifest calls for, unless it is there already. If another
/// version has the name, it gets the version's number added. Returns the name, if it made one.
std::string make_due_snapshot(const Catalog& run, const Located& version);

/// Where the stats of a version or snapshot are.
[[nodiscard]] RunPaths stats_home(const Located& version);

}  // namespace shardkeep
