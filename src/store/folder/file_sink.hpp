// What the sinks that write a version's folder have in common.
#pragma once

#include <functional>
#include <memory>

#include <shardkeep/options.hpp>

#include "base/file_system.hpp"
#include "base/log.hpp"
#include "store/block_sink.hpp"
#include "store/folder/file_set.hpp"
#include "store/folder/file_stream.hpp"
#include "store/hdf5/gate.hpp"
#include "store/hdf5/shared_file.hpp"

namespace shardkeep {

/// What one job's sinks know, and need not find out again.
struct SinkMemory {
  FileSystemProfile profile;
  std::optional<FileSet> files{};             ///< It must be reset when the layouts change.
  std::optional<hdf5::MpiIoTraits> mpi_io{};  ///< From the first collective open on.
  bool striping_checked = false;
};

/// A version that is about to be written. All that it refers to must outlive the sink.
struct Draft {
  std::span<const TensorLayout> layouts;
  std::span<const int> twins;
  const FileMap& map;  ///< Each of its runs must come from one rank.
  fs::path folder;
  /// Rank 0's counts. The tensors that it has are not written, and `finish` adds the others.
  Manifest& manifest;
  const Transfer& transfer;
  SinkMemory& memory;
  hdf5::GatePass& pass;  ///< The sink gives it up once it is done with HDF5 and MPI-IO.
  bool may_call_mpi_io = true;
  Log log{};
};

/// How a kind of sink writes.
struct FileWriters {
  /// Collective.
  std::function<std::unique_ptr<FileWriter>(std::span<FileStream::Target> targets)> make;
  /// Whether a writer may work on another thread while this one calls MPI.
  bool threads = true;
};

/// Collective. Rank 0 lays the files out and reserves their space, and then each rank opens them.
/// So most failures are found before they can leave a rank hanging.
///
/// A save is proven once every byte has gone through a call whose count was checked, and the files
/// are synced and closed. It is read back only if the writer has no such counts, or on request.
[[nodiscard]] std::unique_ptr<BlockSink> file_sink(Comm& comm, Draft draft,
                                                   const FileWriters& writers);

}  // namespace shardkeep
