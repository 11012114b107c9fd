// POSIX files, with every failure turned into an Error that has the path and the cause.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace shardkeep {

namespace fs = std::filesystem;

/// Direct I/O needs offsets, lengths and memory that are multiples of this.
inline constexpr std::int64_t direct_alignment = 4096;

/// Bytes, and where they go in a file.
struct Extent {
  std::int64_t offset = 0;
  std::span<const std::byte> bytes;

  [[nodiscard]] std::int64_t end() const { return offset + std::ssize(bytes); }
};

/// An open regular file. Symbolic links are never followed in the last part of a path, so a
/// checkpoint cannot lead outside its folder.
class File {
 public:
  /// A file that does not exist is `absent`.
  [[nodiscard]] static File open_to_read(const fs::path& path);
  /// For reading and writing.
  [[nodiscard]] static File open_existing(const fs::path& path);
  /// Creates the file if need be, and keeps what it holds.
  [[nodiscard]] static File open_to_write(const fs::path& path);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  /// Fills `out`. A file that ends too early is `damaged`, and one that another host has removed
  /// may be `absent`.
  void read(std::int64_t offset, std::span<std::byte> out) const;
  /// Like `read`, for a few hundred KiB. Returns the same bytes where the processor's cache has
  /// them, which holds until this thread's next read.
  std::span<const std::byte> read_to_check(std::int64_t offset, std::span<std::byte> out) const;
  void write(std::int64_t offset, std::span<const std::byte> bytes);
  void write(std::int64_t offset, std::string_view text) {
    write(offset, std::as_bytes(std::span(text)));
  }
  /// Gives an empty file the first `bytes` of another. They are shared where the file system can.
  void copy_from(const File& source, std::int64_t bytes);
  [[nodiscard]] std::int64_t size() const;
  void resize(std::int64_t bytes);
  /// Sets the size and, where the file system can, takes the space now. Returns whether it did,
  /// or the file is in memory that has four times the room.
  [[nodiscard]] bool reserve(std::int64_t bytes);
  /// Asks the kernel to start writing a range back, so that a later `sync` finds less to do.
  void start_writeback(std::int64_t offset, std::int64_t bytes) const noexcept;
  void sync();
  /// Makes the next reads of what is synced come from storage, and not from this host's cache.
  void forget_cached() const noexcept;
  /// The same, with a wait where a cache cannot be emptied. It is for bytes that look wrong.
  void distrust_cached() const;
  /// Closes it now. A network file system may report a failed write only here.
  void close();

  /// Where the first bytes from `offset` on lie that were never written, reserved or not; or -1.
  [[nodiscard]] std::int64_t next_hole(std::int64_t offset) const noexcept;

  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] const fs::path& path() const { return path_; }

 private:
  File(fs::path path, int flags);
  void read_as_is(std::int64_t offset, std::span<std::byte> out) const;

  fs::path path_;
  int descriptor_ = -1;
};

/// Like `File::sync`, for a descriptor of `path` that is someone else's.
void sync_descriptor(int descriptor, const fs::path& path);

/// Turns `O_DIRECT` on or off. Returns whether the system agreed.
bool set_direct_io(int descriptor, bool on);

/// Raises the soft limit on descriptors, as far as it goes, if it leaves no room for so many files.
void allow_open_files(std::size_t count);

/// Throws an I/O error for `errno`.
[[noreturn]] void fail_system(const fs::path& path, std::string_view action);

/// The whole file, or nothing if it does not exist. One above `limit_bytes` is `damaged`.
[[nodiscard]] std::optional<std::string> read_file(const fs::path& path, std::int64_t limit_bytes);

}  // namespace shardkeep
