#pragma once

#include <map>

#include "catalog/catalog.hpp"
#include "store/block_source.hpp"

namespace shardkeep {

/// A version's folder, on a file system or in a bucket, read by offset and without HDF5. A file
/// stays readable once it is open, even if the version is pruned.
class FolderSource final : public BlockSource {
 public:
  explicit FolderSource(Located version);

  [[nodiscard]] const Manifest& info() const override { return version_.manifest; }
  Blob& open(int tensor) override { return file(info().tensors[tensor].file); }
  [[nodiscard]] std::vector<Checksums> checksums(std::span<const int> tensors) override;
  [[nodiscard]] ErrorSite site_of(int tensor) const override;
  [[nodiscard]] bool is_remote() const override { return version_.storage->is_remote(); }

  /// Checks one file's size and HDF5 metadata.
  void check_file(const std::string& name);
  [[nodiscard]] const Located& version() const { return version_; }
  [[nodiscard]] const fs::path& folder() const { return version_.folder; }

 private:
  Blob& file(const std::string& name);

  Located version_;
  std::map<std::string, std::unique_ptr<Blob>> files_;
};

}  // namespace shardkeep
