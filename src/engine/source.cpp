#include "engine/source.hpp"

#include "base/error.hpp"
#include "base/hash.hpp"
#include "layout/plan.hpp"

namespace shardkeep {

void Source::read_block(int tensor, std::int64_t offset_bytes, std::span<std::byte> out,
                        std::span<const std::uint64_t> checksums) {
  read(tensor, offset_bytes, out);
  if (!checksums.empty() && checksum(out) != checksums[offset_bytes / info().block_bytes]) {
    fail(ErrorKind::damaged, "bytes {} to {} do not match their checksum", offset_bytes,
         offset_bytes + std::ssize(out));
  }
}

ErrorSite Source::site_of(int tensor) const {
  return {.path = place_of(tensor), .tensor = info().tensors[tensor].key.text()};
}

FolderSource::FolderSource(fs::path folder, Manifest manifest)
    : folder_(std::move(folder)), manifest_(std::move(manifest)) {}

std::string FolderSource::place_of(int tensor) const {
  return folder_ / manifest_.tensors[tensor].file;
}

const File& FolderSource::file(const std::string& name) {
  if (const auto open = files_.find(name); open != files_.end()) return open->second;
  try {
    return files_.emplace(name, File::open_to_read(folder_ / name)).first->second;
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
  const File& data = file(stored.file);
  if (data.size() < stored.offset_bytes + stored.bytes()) {
    fail(ErrorKind::damaged, "the file is cut short at byte {}", data.size());
  }
  std::vector<std::uint64_t> table(block_count(stored.bytes(), manifest_.block_bytes));
  data.read(manifest_.checksum_offsets[tensor], std::as_writable_bytes(std::span(table)));
  if (digest_of(table) != stored.digest) {
    fail(ErrorKind::damaged,
         "its checksums do not match the manifest: they are corrupted, or the file is from "
         "another version");
  }
  return table;
}

void FolderSource::read(int tensor, std::int64_t offset_bytes, std::span<std::byte> out) {
  const TensorInfo& stored = manifest_.tensors[tensor];
  file(stored.file).read(stored.offset_bytes + offset_bytes, out);
}

void FolderSource::check_file(const std::string& name) {
  check_structure(file(name), manifest_.files.at(name));
}

void check_structure(const File& file, const DataFile& expected) {
  if (file.size() != expected.bytes) {
    fail_at(file.path(), ErrorKind::damaged, "it has {} bytes and should have {}", file.size(),
            expected.bytes);
  }
  std::vector<std::byte> metadata;
  for (const Range extent : expected.metadata) {
    metadata.resize(metadata.size() + extent.size());
    file.read(extent.begin, std::span(metadata).last(extent.size()));
  }
  if (checksum(metadata) != expected.metadata_checksum) {
    fail_at(file.path(), ErrorKind::damaged,
            "its HDF5 metadata does not match the manifest: it is corrupted, or the file is from "
            "another version");
  }
}

}  // namespace shardkeep
