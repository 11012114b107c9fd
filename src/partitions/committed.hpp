#pragma once

#include <memory>

#include "partitions/rows.hpp"
#include "partitions/schema.hpp"
#include "state/lazy.hpp"
#include "store/folder/verify.hpp"
#include "store/stored_tensor.hpp"

namespace shardkeep {

/// What a version has of one entity type, in the partitions of this job. Any thread may read it.
class CommittedPartitions {
 public:
  /// Nothing.
  explicit CommittedPartitions(const Schema& schema);
  /// A `mismatch` if it does not fit.
  CommittedPartitions(const Schema& schema, const std::shared_ptr<BlockSource>& source,
                      const std::string& component, LazyComponent::Adoption adoption);

  /// The rows that have a field.
  [[nodiscard]] const RowSet& rows_with(std::size_t field) const {
    return field == 0 ? present_ : with_state_;
  }
  [[nodiscard]] bool has(int part) const;
  [[nodiscard]] std::int64_t opaque_bytes(int part) const { return opaque_ranges_[part].size(); }

  /// Bytes of a field, counted through the whole table. Rows that lack it are zeros.
  void read(std::size_t field, std::int64_t offset, std::span<std::byte> out) const;
  void read_opaque(int part, std::int64_t offset, std::span<std::byte> out) const;
  void check(Share share) const;

  /// Whether this is just what the version with that id has under that name.
  [[nodiscard]] bool is_exactly(const std::string& version_id, const std::string& component,
                                std::int64_t block_bytes) const;

 private:
  class Opener;

  const Schema* schema_;
  RowSet present_;
  RowSet with_state_;
  std::vector<bool> empty_but_written_;
  std::vector<StoredTensor> fields_;
  std::optional<StoredTensor> opaque_;
  std::vector<Range> opaque_ranges_;
  std::string exact_in_;  // The version's id, if nothing was cut anew, added or left out.
  std::string component_;
  std::int64_t block_bytes_ = 0;
};

}  // namespace shardkeep
