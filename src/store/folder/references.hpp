// Bytes that are stored already reach a new version in one way: its manifest lists them where they
// lie, and their file is linked into its folder. A sink writes only what the manifest lacks.
#pragma once

#include <functional>
#include <set>

#include "base/log.hpp"
#include "catalog/catalog.hpp"
#include "comm/comm.hpp"
#include "layout/tensor_layout.hpp"

namespace shardkeep {

/// On rank 0. Refers to whole components of `parent`, with their values. Without hard links their
/// files are copied.
void refer_to_components(const Located& parent,
                         const std::function<bool(const std::string&)>& wanted,
                         const fs::path& folder, Manifest& manifest);

/// Finds the tensors that have not changed since the parent, for an incremental save.
class UnchangedTensors {
 public:
  explicit UnchangedTensors(Log log) : log_(std::move(log)) {}

  /// Collective. Refers to those that are worth it. `digests` and `manifest` are rank 0's.
  void refer(Comm& comm, std::span<const TensorLayout> layouts,
             std::span<const std::uint64_t> digests, const Located& parent, const fs::path& folder,
             Manifest& manifest);
  /// After a failure. Each file is then read again before it is linked.
  void distrust_files() { verified_.clear(); }

 private:
  using FileNames = std::set<std::string>;

  /// Collective. Drops the files that are damaged. One bad bit in a shared file would take every
  /// version that has it, so this process reads a file through before it first links it.
  void keep_sound(Comm& comm, const Located& parent, FileNames& files);

  Log log_;
  FileNames verified_;  // By the names under which they are linked.
};

}  // namespace shardkeep
