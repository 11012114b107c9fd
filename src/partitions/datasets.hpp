#pragma once

#include "partitions/committed.hpp"
#include "partitions/directory.hpp"
#include "partitions/staging.hpp"

namespace shardkeep {

/// A table that no rank is changing.
struct TableView {
  const Schema& schema;
  const CommittedPartitions& committed;
  PartitionStaging& staging;
  int first_part_id;
  const std::vector<Entry>& entries;
};

/// Declares an entity type's datasets for a save. Each rank takes an equal slab of rows, whichever
/// partitions they are in, and the engine streams them from where they are.
void declare_datasets(Entries& entries, const TableView& table, Share share);

}  // namespace shardkeep
