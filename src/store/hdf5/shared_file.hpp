#pragma once

#include <mpi.h>

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/file.hpp"
#include "store/hdf5/image.hpp"

namespace shardkeep::hdf5 {

using Hints = std::map<std::string, std::string>;

/// Bytes that go to one place in a dataset.
struct Segment {
  std::int64_t offset_bytes = 0;
  std::span<const std::byte> bytes;
};

/// This rank's part of one dataset, which may be nothing. The segments lie in one buffer, and rise
/// both there and in the dataset.
struct DatasetWrite {
  const DatasetSpec* dataset = nullptr;
  std::vector<Segment> segments;
};

/// Creates an empty file through MPI-IO, so that hints such as striping apply to it. Local.
void create_with_hints(const fs::path& path, const Hints& hints);

/// A file that is laid out already, open on all ranks with the MPI-IO driver. Every call is
/// collective, and one that fails on some ranks may leave the others inside it.
class SharedFile {
 public:
  SharedFile(MPI_Comm comm, const fs::path& path, const Hints& hints);
  SharedFile(SharedFile&&) noexcept;
  SharedFile& operator=(SharedFile&&) noexcept;
  ~SharedFile();

  /// One collective `H5Dwrite_multi`. All ranks list the same datasets. If it fails, `on_failure`
  /// is called from within the handler, before an attempt to free the other ranks that may itself
  /// hang.
  void write(const std::vector<DatasetWrite>& writes, const std::function<void()>& on_failure);
  void close();

 private:
  struct Open;
  std::unique_ptr<Open> open_;
};

}  // namespace shardkeep::hdf5
