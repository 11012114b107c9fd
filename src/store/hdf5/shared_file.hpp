#pragma once

#include <mpi.h>

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "base/file.hpp"

namespace shardkeep::hdf5 {

using Hints = std::map<std::string, std::string>;

/// Creates an empty file through MPI-IO, so that hints such as striping apply to it. Local.
void create_with_hints(const fs::path& path, const Hints& hints);

/// Says which striping hint a file that was so created does not follow, or nothing. MPI gives no
/// sign of that, so the file system is asked.
[[nodiscard]] std::string ignored_striping(const fs::path& path, const Hints& hints);

/// A file that is laid out already, open on all ranks with HDF5's MPI-IO driver. No metadata is
/// read, and no dataset opened. Every call is collective, and one that fails on some ranks may
/// leave the others inside it.
class SharedFile {
 public:
  SharedFile(MPI_Comm comm, const fs::path& path, const Hints& hints);
  SharedFile(const SharedFile&) = delete;
  SharedFile& operator=(const SharedFile&) = delete;
  ~SharedFile();

  /// One collective vector write, of any number of extents that are not empty. If it fails,
  /// `on_failure` is called from within the handler, before an attempt to free the other ranks that
  /// may itself hang.
  void write(std::span<const Extent> extents, const std::function<void()>& on_failure);
  void close();

 private:
  struct Open;
  std::unique_ptr<Open> open_;
};

}  // namespace shardkeep::hdf5
