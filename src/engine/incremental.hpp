#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/log.hpp"
#include "engine/save_plan.hpp"
#include "store/block_source.hpp"

namespace shardkeep {

/// Finds the tensors that a version can take from its parent's files, and links those files.
class Borrower {
 public:
  explicit Borrower(Log log) : log_(std::move(log)) {}

  /// Collective. `digests` and `manifest` are rank 0's. Returns one entry for each tensor.
  [[nodiscard]] std::vector<Borrowed> borrow(Comm& comm, const SavePlan& plan,
                                             const std::vector<std::uint64_t>& digests,
                                             const FolderSource& parent, const fs::path& folder,
                                             Manifest& manifest);

 private:
  using FileNames = std::set<std::string>;

  /// Collective. Drops the files that are damaged. One bad bit in a shared file would take every
  /// version that has it, so this process reads a file through before it first links it.
  void keep_sound(Comm& comm, const FolderSource& parent, FileNames& files);

  Log log_;
  FileNames verified_;  // By the names under which they are linked.
};

}  // namespace shardkeep
