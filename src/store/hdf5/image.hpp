// Lays an HDF5 file out in memory. HDF5 does no I/O here, so it cannot fail half-way on a full
// disk, which it does not recover from, and we learn exactly which bytes are its metadata.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <shardkeep/json.hpp>

#include "base/file.hpp"
#include "layout/region.hpp"

namespace shardkeep::hdf5 {

struct DatasetSpec {
  std::string path;
  DType dtype = DType::uint8;
  Shape shape;
  std::string own_name{};  ///< Becomes an attribute, unless it is empty.
  Json attributes = Json::object();
  bool as_opaque = false;  ///< For bytes: HDF5's opaque type, and not an integer.
  /// Where its bytes go, from `file_header_bytes` on. With 0, HDF5 chooses.
  std::int64_t offset = 0;
};

/// A second name for a dataset of this file, or of another in the same folder.
struct LinkSpec {
  std::string path;
  std::string target;
  std::string file;
};

struct FileSpec {
  std::vector<DatasetSpec> datasets;
  std::vector<LinkSpec> links;
};

/// A file without its datasets' contents.
struct FileImage {
  std::int64_t bytes = 0;
  std::vector<std::int64_t> offsets;  ///< Of each dataset; 0 for an empty one.
  std::vector<Range> extents;         ///< Where the metadata goes,
  std::string metadata;               ///< and its bytes, joined.

  [[nodiscard]] std::vector<Extent> metadata_extents() const;
  /// Gives an empty file its size and metadata. Returns whether its space could be reserved.
  bool write_to(File& file) const;
};

/// `attributes` is an object, whose members go on the root group.
[[nodiscard]] FileImage lay_out(const FileSpec& spec, const Json& attributes);

}  // namespace shardkeep::hdf5
