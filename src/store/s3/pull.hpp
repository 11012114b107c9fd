#pragma once

#include "catalog/run_writer.hpp"
#include "store/s3/remote_run.hpp"

namespace shardkeep {

/// Copies a version or snapshot of the bucket into the run folder as a version, checked and
/// durable, with its marks.
void pull_version(const RemoteRun& remote, const Located& version, RunWriter& writer);

/// Brings the folder up to the bucket: the current version and the snapshots, and with `all` every
/// other version too. A folder that has come further keeps its history.
void pull_run(const RemoteRun& remote, RunWriter& writer, bool all, const Progress& progress);

}  // namespace shardkeep
