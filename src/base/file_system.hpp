// What kind of file system a file is on, and how that wants to be written and read.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <tuple>

namespace shardkeep {

enum class FileSystemKind {
  local_disk,  ///< ext4 or XFS, which show a hole in reserved space until it is written.
  memory,
  other_local,
  nfs,
  lustre,
  gpfs,
  beegfs,
  ceph,
  fuse,
  unknown,
};

[[nodiscard]] FileSystemKind kind_of_file_system(const std::filesystem::path& path);
[[nodiscard]] FileSystemKind kind_of_file_system(int descriptor);

struct Stripes {
  std::int64_t count = 0;  ///< Both are 0 for a layout of several parts.
  std::int64_t bytes = 0;
};

/// Nothing unless the file is on Lustre.
[[nodiscard]] std::optional<Stripes> stripes_of(const std::filesystem::path& file);

/// Creates an empty file on Lustre with these stripes. After a failure the file is absent or has
/// the usual ones, so none is reported.
void create_striped(const std::filesystem::path& file, Stripes stripes) noexcept;

/// All that saves and restores do differently from one file system to the next.
struct FileSystemProfile {
  FileSystemKind kind = FileSystemKind::unknown;
  std::string name;
  /// Where hosts have caches of their own, the size in which those write back; otherwise 0.
  std::int64_t page_bytes = 0;
  /// What a server hands to one host at a time: a stripe, a block or a chunk; or 0.
  std::int64_t unit_bytes = 0;
  bool direct_writes = false;   ///< Whether large files are written past the page cache,
  bool direct_reads = false;    ///< and whether what that lacks of them is read past it.
  bool has_one_stripe = false;  ///< Whether Lustre would put all of a new file on one server.
  /// Whether data that a host was writing when it died cannot be read for minutes.
  bool keeps_write_locks = false;

  [[nodiscard]] bool is_shared() const { return page_bytes > 0; }
  /// The stripes to ask for, if a new file of this size should not have the usual ones.
  [[nodiscard]] std::optional<Stripes> stripes_for(std::int64_t file_bytes) const;
  /// Makes it suit another host too, which may be the server, or have larger pages.
  void merge(const FileSystemProfile& other);
  /// For people.
  [[nodiscard]] std::string text() const;

  static auto fields(auto& self) {
    return std::tie(self.kind, self.name, self.page_bytes, self.unit_bytes, self.direct_writes,
                    self.direct_reads, self.has_one_stripe, self.keeps_write_locks);
  }
};

/// Of the file system that an open file is on. New files are taken to get that file's stripes.
[[nodiscard]] FileSystemProfile profile_of(int descriptor);

}  // namespace shardkeep
