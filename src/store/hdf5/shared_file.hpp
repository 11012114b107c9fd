#pragma once

#include <mpi.h>

#include <map>
#include <memory>
#include <string>

#include "base/file.hpp"
#include "base/file_system.hpp"

namespace shardkeep::hdf5 {

using Hints = std::map<std::string, std::string>;

/// Creates an empty file through MPI-IO, so that hints such as striping apply to it. Local.
void create_with_hints(const fs::path& path, const Hints& hints);

[[nodiscard]] bool asks_for_stripes(const Hints& hints);

/// Says which striping hint a file that was so created does not follow, or nothing. MPI gives no
/// sign of that, so the file system is asked.
[[nodiscard]] std::string ignored_striping(const fs::path& path, const Hints& hints);

/// What kind of MPI-IO a job has, with its hints.
struct MpiIoTraits {
  bool is_romio = false;
  /// Whether each rank writes its own bytes, and is told how many the system took. Aggregators
  /// report success before they have written.
  bool counts_bytes = false;
};

/// A file that is laid out already, open on all ranks with HDF5's MPI-IO driver. No metadata is
/// read, and no dataset opened. Every call is collective, and one that fails on some ranks may
/// leave the others inside it.
class SharedFile {
 public:
  /// With `unlocked`, MPI-IO is kept from locking what it writes. That is right only if it counts
  /// bytes, and no two ranks write into one page.
  SharedFile(MPI_Comm comm, const fs::path& path, const Hints& hints,
             const MpiIoTraits* unlocked = nullptr, FileSystemKind kind = FileSystemKind::unknown);
  SharedFile(const SharedFile&) = delete;
  SharedFile& operator=(const SharedFile&) = delete;
  ~SharedFile();

  /// Local. As far as MPI-IO's settings tell.
  [[nodiscard]] MpiIoTraits traits() const;
  /// One collective write, whose extent may be empty. A short count is a failure. HDF5's own
  /// write never looks at the count, and makes all ranks meet twice to set a view.
  void write(Extent extent);
  void close();

 private:
  struct Open;
  std::unique_ptr<Open> open_;
};

}  // namespace shardkeep::hdf5
