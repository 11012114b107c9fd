#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "store/hdf5/handle.hpp"
#include "store/hdf5/image.hpp"

namespace shardkeep::hdf5 {

/// An HDF5 file driver that keeps what is written in sparse memory. It must outlive its one file.
class Recorder {
 public:
  Recorder();

  void use_in(const Handle& access);
  /// Keeps HDF5 from choosing any more places before this one.
  void skip_to(std::int64_t offset) { end_ = std::max<haddr_t>(end_, offset); }
  /// The place must have been skipped. With 0, the dataset goes to the end of the file.
  void place_next_dataset(std::int64_t offset) { next_dataset_ = offset; }
  /// Fills in the size and the metadata, once the file is closed.
  void copy_to(FileImage& image);

 private:
  struct Driver;
  static constexpr std::int64_t page_bytes = 4096;

  template <class Visit>
  void for_each_page(Range range, Visit visit);

  Handle driver_;
  haddr_t end_ = 0;
  haddr_t next_dataset_ = 0;
  std::unordered_map<std::int64_t, std::array<char, page_bytes>> pages_;
  std::vector<Range> written_;
};

}  // namespace shardkeep::hdf5
