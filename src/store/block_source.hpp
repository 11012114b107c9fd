#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include <shardkeep/error.hpp>

#include "base/file.hpp"
#include "catalog/manifest.hpp"

namespace shardkeep {

/// Where a restore reads from. Tensors are named by their position in `info().tensors`. Each rank
/// has its own, and nothing here is collective.
class BlockSource {
 public:
  BlockSource() = default;
  BlockSource(const BlockSource&) = delete;
  BlockSource& operator=(const BlockSource&) = delete;
  virtual ~BlockSource() = default;

  [[nodiscard]] virtual const VersionInfo& info() const = 0;
  /// The place to name in a message about a tensor.
  [[nodiscard]] virtual std::string place_of(int tensor) const = 0;
  /// Gets ready to read a tensor, and fails now if that cannot be done.
  virtual void open(int tensor) = 0;
  /// The checksums of a tensor's blocks, themselves checked; none if the source has none.
  [[nodiscard]] virtual std::vector<std::uint64_t> checksums(int tensor) = 0;
  virtual void read(int tensor, std::int64_t offset_bytes, std::span<std::byte> out) = 0;

  /// Whether reading is dear, and may change bytes on their way.
  [[nodiscard]] virtual bool is_remote() const { return false; }
  struct Wanted {
    int tensor = 0;
    Range bytes;
  };
  /// Says which blocks, or whose checksums, are read next. A remote source fetches them together.
  virtual void expect(const std::vector<Wanted>& /*blocks*/) {}
  virtual void expect_checksums(const std::vector<int>& /*tensors*/) {}

  /// Reads one block, and checks it against the tensor's `checksums`.
  void read_block(int tensor, std::int64_t offset_bytes, std::span<std::byte> out,
                  std::span<const std::uint64_t> checksums);
  /// For one who reads the blocks of a tensor's `range` in order: expects the next few at times.
  void read_ahead(int tensor, Range range, std::int64_t offset_bytes);
  [[nodiscard]] ErrorSite site_of(int tensor) const;
};

/// A version's folder, on a file system or in a bucket, read by offset and without HDF5. A file
/// stays readable once it is open, even if the version is pruned.
class FolderSource final : public BlockSource {
 public:
  FolderSource(fs::path folder, Manifest manifest, StoragePtr storage = file_system());

  [[nodiscard]] const Manifest& info() const override { return manifest_; }
  [[nodiscard]] std::string place_of(int tensor) const override;
  void open(int tensor) override;
  [[nodiscard]] std::vector<std::uint64_t> checksums(int tensor) override;
  void read(int tensor, std::int64_t offset_bytes, std::span<std::byte> out) override;

  [[nodiscard]] bool is_remote() const override { return storage_->is_remote(); }
  void expect(const std::vector<Wanted>& blocks) override;
  void expect_checksums(const std::vector<int>& tensors) override;

  /// Checks one file's size and HDF5 metadata.
  void check_file(const std::string& name);
  [[nodiscard]] const fs::path& folder() const { return folder_; }

 private:
  Blob& file(const std::string& name);

  fs::path folder_;
  Manifest manifest_;
  StoragePtr storage_;
  std::map<std::string, std::unique_ptr<Blob>> files_;
};

/// `damaged` unless the file has the size and the HDF5 metadata that are expected.
void check_structure(Blob& file, const fs::path& path, const DataFile& expected);

}  // namespace shardkeep
