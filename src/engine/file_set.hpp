#pragma once

#include <string>
#include <vector>

#include "catalog/manifest.hpp"
#include "state/agreement.hpp"
#include "store/hdf5/shared_file.hpp"

namespace shardkeep {

/// Where an unchanged tensor lies in a file that an earlier version made.
struct Borrowed {
  std::string file;  ///< Empty if the tensor is to be written.
  std::string dataset;
  std::int64_t offset_bytes = 0;
  std::int64_t checksums_offset = 0;
  std::uint64_t digest = 0;

  static auto fields(auto& self) {
    return std::tie(self.file, self.dataset, self.offset_bytes, self.checksums_offset, self.digest);
  }
};

/// Which file and dataset each tensor of a version goes to. It is the same on all ranks.
struct FileSet {
  struct Place {
    int file = 0;
    int dataset = 0;               ///< In the file's spec. Tied tensors share one.
    std::int64_t first_block = 0;  ///< In the file's table of checksums.
    std::string path;
    Borrowed borrowed;  ///< If it has a file, `path` is only a link to there.
  };

  /// Rank 0 keeps it, since laying out thousands of datasets takes longer than writing them.
  struct LastImage {
    std::string attributes;
    std::string version_id;
    hdf5::FileImage image;
  };

  struct Member {
    std::string name;
    hdf5::FileSpec spec;  ///< Its last dataset is the table of checksums.
    mutable LastImage last{};
  };

  std::vector<Member> files;
  std::vector<Place> places;
};

/// `twins` gives, for each tensor, the one whose dataset it shares, or -1. `borrowed` may be empty.
[[nodiscard]] FileSet arrange_files(const std::vector<TensorLayout>& layouts,
                                    const std::vector<int>& twins,
                                    const std::vector<Borrowed>& borrowed,
                                    const Transfer& transfer);

struct CreatedFile {
  std::vector<std::int64_t> offsets;  ///< Of each dataset.
  bool reserved = false;              ///< Whether the file system has set its space aside.

  static auto fields(auto& self) { return std::tie(self.offsets, self.reserved); }
};

/// On one rank alone: creates the files, reserves their space, and lists them in the manifest.
/// Doing so before any collective call is what turns a full disk into an error and not a hang.
[[nodiscard]] std::vector<CreatedFile> create_files(const FileSet& files, const fs::path& folder,
                                                    const Transfer& transfer, Manifest& manifest);

}  // namespace shardkeep
