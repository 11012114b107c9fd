#include "store/block_source.hpp"

#include "base/error.hpp"
#include "base/hash.hpp"
#include "layout/plan.hpp"

namespace shardkeep {

namespace {

/// Damage from a remote source counts only if it comes back.
template <class Read>
void retry_damaged(const BlockSource& source, Read read) {
  for (int more = source.is_remote() ? 2 : 0;; --more) {
    try {
      return read();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged || more == 0) throw;
    }
  }
}

using Ranges = std::vector<std::pair<std::int64_t, std::int64_t>>;

}  // namespace

void BlockSource::read_block(int tensor, std::int64_t offset_bytes, std::span<std::byte> out,
                             std::span<const std::uint64_t> checksums) {
  retry_damaged(*this, [&] {
    read(tensor, offset_bytes, out);
    if (!checksums.empty() && checksum(out) != checksums[offset_bytes / info().block_bytes]) {
      fail(ErrorKind::damaged, "bytes {} to {} do not match their checksum", offset_bytes,
           offset_bytes + std::ssize(out));
    }
  });
}

void BlockSource::read_ahead(int tensor, Range range, std::int64_t offset_bytes) {
  const auto block_bytes = info().block_bytes;
  const auto window = std::max<std::int64_t>(32 << 20, block_bytes);
  if (!is_remote() || (offset_bytes - range.begin) % window != 0) return;
  std::vector<Wanted> blocks;
  for (auto at = offset_bytes; at < std::min(offset_bytes + window, range.end); at += block_bytes) {
    blocks.push_back({tensor, {at, std::min(at + block_bytes, info().tensors[tensor].bytes())}});
  }
  expect(blocks);
}

ErrorSite BlockSource::site_of(int tensor) const {
  return {.path = place_of(tensor), .tensor = info().tensors[tensor].key.text()};
}

FolderSource::FolderSource(fs::path folder, Manifest manifest, StoragePtr storage)
    : folder_(std::move(folder)), manifest_(std::move(manifest)), storage_(std::move(storage)) {}

std::string FolderSource::place_of(int tensor) const {
  return folder_ / manifest_.tensors[tensor].file;
}

Blob& FolderSource::file(const std::string& name) {
  if (const auto open = files_.find(name); open != files_.end()) return *open->second;
  try {
    return *files_.emplace(name, storage_->open(folder_ / name)).first->second;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::absent) throw;
    // Pruning renames the folder before it deletes a file.
    if (fs::exists(folder_)) fail_at(folder_ / name, ErrorKind::damaged, "the file is missing");
    fail_at(folder_, ErrorKind::absent,
            "version {} was pruned while it was being read, or this rank does not share the folder",
            manifest_.version);
  }
}

void FolderSource::open(int tensor) { file(manifest_.tensors[tensor].file); }

std::vector<std::uint64_t> FolderSource::checksums(int tensor) {
  const TensorInfo& stored = manifest_.tensors[tensor];
  Blob& data = file(stored.file);
  if (data.size() < stored.offset_bytes + stored.bytes()) {
    fail(ErrorKind::damaged, "the file is cut short at byte {}", data.size());
  }
  std::vector<std::uint64_t> table(block_count(stored.bytes(), manifest_.block_bytes));
  retry_damaged(*this, [&] {
    data.read(manifest_.checksum_offsets[tensor], std::as_writable_bytes(std::span(table)));
    if (digest_of(table) != stored.digest) {
      fail(ErrorKind::damaged,
           "its checksums do not match the manifest: they are corrupted, or the file is from "
           "another version");
    }
  });
  return table;
}

void FolderSource::expect(const std::vector<Wanted>& blocks) {
  if (!is_remote()) return;
  std::map<std::string, Ranges> ranges;
  for (const auto& [tensor, bytes] : blocks) {
    const TensorInfo& stored = manifest_.tensors[tensor];
    ranges[stored.file].emplace_back(stored.offset_bytes + bytes.begin, bytes.size());
  }
  for (auto& [name, wanted] : ranges) file(name).expect(std::move(wanted));
}

void FolderSource::expect_checksums(const std::vector<int>& tensors) {
  if (!is_remote()) return;
  std::map<std::string, Ranges> ranges;
  for (const int tensor : tensors) {
    if (tensor < 0) continue;
    const TensorInfo& stored = manifest_.tensors[tensor];
    ranges[stored.file].emplace_back(manifest_.checksum_offsets[tensor],
                                     8 * block_count(stored.bytes(), manifest_.block_bytes));
  }
  for (auto& [name, wanted] : ranges) file(name).expect(std::move(wanted));
}

void FolderSource::read(int tensor, std::int64_t offset_bytes, std::span<std::byte> out) {
  const TensorInfo& stored = manifest_.tensors[tensor];
  file(stored.file).read(stored.offset_bytes + offset_bytes, out);
}

void FolderSource::check_file(const std::string& name) {
  retry_damaged(*this,
                [&] { check_structure(file(name), folder_ / name, manifest_.files.at(name)); });
}

void check_structure(Blob& file, const fs::path& path, const DataFile& expected) {
  if (file.size() != expected.bytes) {
    fail_at(path, ErrorKind::damaged, "it has {} bytes and should have {}", file.size(),
            expected.bytes);
  }
  Ranges ranges;
  for (const Range extent : expected.metadata) ranges.emplace_back(extent.begin, extent.size());
  file.expect(std::move(ranges));
  std::vector<std::byte> metadata;
  for (const Range extent : expected.metadata) {
    metadata.resize(metadata.size() + extent.size());
    file.read(extent.begin, std::span(metadata).last(extent.size()));
  }
  if (checksum(metadata) != expected.metadata_checksum) {
    fail_at(path, ErrorKind::damaged,
            "its HDF5 metadata does not match the manifest: it is corrupted, or the file is from "
            "another version");
  }
}

}  // namespace shardkeep
