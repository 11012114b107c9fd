// `latest` and `config.json`. They are for people and scripts, and follow the history.
#pragma once

#include "catalog/catalog.hpp"
#include "catalog/lock/lock.hpp"

namespace shardkeep {

/// Makes both say what the catalog's current version does; without a `config`, only `latest`. A
/// file of such a name that shardkeep did not write is first renamed, with a warning. So is one
/// that is merely out of date warned of, if the caller `expects_agreement`.
void rewrite_derived_files(const WriterLock& lock, const Catalog& run,
                           const std::optional<Json>& config, bool expects_agreement,
                           const Log& log);

}  // namespace shardkeep
