#pragma once

#include <string>
#include <vector>

#include "catalog/manifest.hpp"
#include "layout/file_map.hpp"
#include "store/hdf5/image.hpp"

namespace shardkeep {

/// Which file and dataset each tensor of a version goes to: one file for each component. Only rank
/// 0 has one, and keeps it, since laying out thousands of datasets takes longer than writing them.
class FileSet {
 public:
  /// `twins` gives, for each tensor, the one whose dataset it shares, or -1. A tensor that
  /// `referenced` lists becomes a link to where that says.
  FileSet(std::span<const TensorLayout> layouts, std::span<const int> twins, const FileMap& map,
          const Manifest& referenced);

  [[nodiscard]] int file_count() const { return static_cast<int>(files_.size()); }
  [[nodiscard]] const std::string& name_of(int file) const { return files_[file].name; }
  /// Lays a file out for this version, and lists it in the manifest. The calls below need that.
  const hdf5::FileImage& lay_out(int file, Manifest& manifest);

  /// Where a tensor's bytes are to be written in its file, or -1 if they are not.
  [[nodiscard]] std::int64_t offset_of(int tensor) const;
  /// The dataset of a file's checksums: where it lies, and what it holds.
  [[nodiscard]] std::pair<std::int64_t, std::vector<std::uint64_t>> checksum_table(
      int file, std::span<const std::vector<std::uint64_t>> checksums) const;
  /// Adds the tensors that the manifest lacks.
  void list_tensors(std::span<const TensorLayout> layouts,
                    std::span<const std::vector<std::uint64_t>> checksums,
                    Manifest& manifest) const;

 private:
  struct Place {
    int file = 0;
    int dataset = -1;              // In the file's spec, if the tensor has one of its own.
    std::int64_t first_block = 0;  // In the file's table of checksums.
    int stored_as = 0;             // The tensor itself, or its twin.
    std::string path;
  };
  struct Member {
    std::string name;
    Range tensors;
    hdf5::FileSpec spec;          // Its last dataset is the table of checksums.
    std::vector<TensorKey> keys;  // Of the other datasets.
    std::string attributes{};     // The program's, as text.
    hdf5::FileImage image{};      // With those attributes.
    std::size_t id_at = 0;        // In its metadata.
    std::size_t step_at = 0;
  };

  std::vector<Member> files_;
  std::vector<Place> places_;
};

}  // namespace shardkeep
