#include "store/folder/folder_source.hpp"

#include "base/client_cache.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "layout/plan.hpp"

namespace shardkeep {

FolderSource::FolderSource(Located version) : version_(std::move(version)) {
  std::string().swap(version_.text);
  allow_open_files(2 * version_.manifest.files.size());
}

ErrorSite FolderSource::site_of(int tensor) const {
  const TensorInfo& stored = info().tensors[tensor];
  return {.path = folder() / stored.file, .tensor = stored.key.text()};
}

Blob& FolderSource::file(const std::string& name) {
  if (const auto open = files_.find(name); open != files_.end()) return *open->second;
  try {
    return *files_.emplace(name, version_.storage->open(folder() / name)).first->second;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::absent) throw;
    // Pruning renames the folder before it deletes a file.
    outwait_cache(folder().parent_path());
    if (exists_now(folder())) fail_at(folder() / name, ErrorKind::damaged, "the file is missing");
    fail_at(folder(), ErrorKind::absent,
            "version {} was pruned while it was being read, or this rank does not share the folder",
            info().version);
  }
}

std::vector<Checksums> FolderSource::checksums(std::span<const int> tensors) {
  std::vector<ReadAhead::Wanted> ranges;
  for (const int tensor : tensors) {
    if (tensor < 0) continue;
    const auto start = info().checksum_offsets[tensor];
    const auto blocks = block_count(info().tensors[tensor].bytes(), info().block_bytes);
    ranges.push_back({&open(tensor), {start, start + 8 * blocks}});
  }
  ReadAhead ahead(std::move(ranges));
  std::map<const Blob*, std::int64_t> sizes;
  std::vector<Checksums> tables;
  for (const int tensor : tensors) {
    Checksums& table = tables.emplace_back();
    if (tensor < 0) continue;
    const TensorInfo& stored = info().tensors[tensor];
    try {
      Blob& data = open(tensor);
      if (!sizes.contains(&data)) sizes[&data] = data.size();
      if (sizes[&data] < stored.offset_bytes + stored.bytes())
        fail(ErrorKind::damaged, "the file is cut short at byte {}", sizes[&data]);
      table.resize(block_count(stored.bytes(), info().block_bytes));
      const auto bytes = std::as_writable_bytes(std::span(table));
      retry_damaged(data, [&](int attempt) {
        if (attempt == 0) ahead.read_next(bytes);
        if (attempt > 0) data.read(info().checksum_offsets[tensor], bytes);
        if (digest_of(table) != stored.digest) {
          fail(ErrorKind::damaged,
               "its checksums do not match the manifest: they are corrupted, or the file is from "
               "another version");
        }
      });
    } catch (...) {
      throw current_error(site_of(tensor));
    }
  }
  return tables;
}

void FolderSource::check_file(const std::string& name) {
  const DataFile& expected = info().files.at(name);
  Blob& data = file(name);
  if (data.size() != expected.bytes) {
    fail_at(folder() / name, ErrorKind::damaged, "it has {} bytes and should have {}", data.size(),
            expected.bytes);
  }
  retry_damaged(data, [&](int) {
    std::vector<ReadAhead::Wanted> ranges;
    ranges.reserve(expected.metadata.size());
    for (const Range extent : expected.metadata) ranges.push_back({&data, extent});
    ReadAhead ahead(std::move(ranges));
    std::vector<std::byte> metadata;
    for (const Range extent : expected.metadata) {
      metadata.resize(metadata.size() + extent.size());
      ahead.read_next(std::span(metadata).last(extent.size()));
    }
    if (checksum(metadata) != expected.metadata_checksum) {
      fail_at(folder() / name, ErrorKind::damaged,
              "its HDF5 metadata does not match the manifest: it is corrupted, or the file is from "
              "another version");
    }
  });
}

}  // namespace shardkeep
