// Other programs' HDF5 files, as one process reads them.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include <shardkeep/json.hpp>
#include <shardkeep/tensor.hpp>

#include "base/file.hpp"

namespace shardkeep::hdf5 {

struct PlainDataset {
  std::string path{};
  DType dtype = DType::uint8;
  Shape shape{};
  Json attributes = Json::object();
};

/// Attributes are single numbers, booleans or strings. Anything that it cannot read is `damaged`.
class PlainReader {
 public:
  explicit PlainReader(const fs::path& path);
  PlainReader(const PlainReader&) = delete;
  PlainReader& operator=(const PlainReader&) = delete;
  ~PlainReader();

  [[nodiscard]] Json attributes() const;
  [[nodiscard]] std::vector<PlainDataset> datasets() const;
  void read(const PlainDataset& dataset, std::int64_t offset_bytes, std::span<std::byte> out) const;

 private:
  struct Open;
  fs::path path_;
  std::unique_ptr<Open> open_;
};

}  // namespace shardkeep::hdf5
