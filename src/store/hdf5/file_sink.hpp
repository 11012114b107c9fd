// What the sinks that write a version's folder have in common.
#pragma once

#include <functional>
#include <memory>

#include "base/log.hpp"
#include "comm/comm.hpp"
#include "store/block_sink.hpp"
#include "store/hdf5/file_set.hpp"
#include "store/hdf5/file_stream.hpp"

namespace shardkeep {

/// What one job's sinks have learnt, and need not find out again.
struct SinkMemory {
  std::optional<FileSet> files;           ///< It must be reset when the layouts change.
  std::optional<bool> mpi_io_aggregates;  ///< Whether one rank may write another's bytes.
  bool direct_io_failed = false;
  bool striping_checked = false;
};

/// A version that is about to be written. All that it refers to must outlive the sink.
struct Draft {
  std::span<const TensorLayout> layouts;
  std::span<const int> twins;
  fs::path folder;
  /// Rank 0's counts. The tensors that it has are not written, and `finish` adds the others.
  Manifest& manifest;
  const Transfer& transfer;
  SinkMemory& memory;
  Log log{};
};

/// How a kind of sink writes.
struct FileWriters {
  /// Collective. It fails on all ranks or on none. `direct` is the same on all, and says whether
  /// the writer's descriptor will be asked for.
  std::function<std::unique_ptr<FileWriter>(File& file, bool direct)> open;
  /// Whether a writer may work on another thread while this one calls MPI.
  bool threads = true;
};

/// Collective. Rank 0 lays the files out and reserves their space, and then each rank opens them.
/// So most failures are found while they cannot trap anyone.
[[nodiscard]] std::unique_ptr<BlockSink> file_sink(Comm& comm, Draft draft, FileWriters writers);

}  // namespace shardkeep
