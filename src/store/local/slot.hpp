// A slot is one file with one rank's blocks of one local save: a page for the seal, the blocks, and
// a trailer. The trailer is an index of the blocks, and on rank 0 the save's description after
// that.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/buffer.hpp"
#include "base/registration.hpp"
#include "catalog/local_lineage.hpp"

namespace shardkeep {

inline constexpr std::int64_t seal_bytes = 4096;

/// Where a block goes that follows the offset `end`. A large one starts a page, so that a version
/// can be written from it with direct I/O.
[[nodiscard]] constexpr std::int64_t place_in_slot(std::int64_t end, std::int64_t bytes) {
  return round_up(end, bytes >= (256 << 10) ? direct_alignment : 64);
}

struct SlotEntry {
  std::int64_t block = 0;  ///< Counted through all tensors.
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
  std::uint64_t checksum = 0;
};

struct Seal {
  LocalLabel save;
  int rank = 0;
  std::int64_t trailer_offset = 0;
  std::int64_t index_bytes = 0;
  std::uint64_t index_checksum = 0;
  std::int64_t description_bytes = 0;
  std::uint64_t description_checksum = 0;

  /// At most `seal_bytes`.
  [[nodiscard]] std::string text() const;
  /// It may be followed by zeros. A wrong checksum is `damaged`, and another format `unsupported`.
  [[nodiscard]] static Seal parse(std::string_view text);
};

/// Repeats `work`, which makes something in a folder, if that is being wiped under it.
void despite_wiping(const std::function<void()>& work);

/// A slot that is being written.
class OpenSlot {
 public:
  /// `make_folder` is called before the file is made, since the folder may be wiped at any time.
  OpenSlot(fs::path path, std::function<void()> make_folder)
      : path_(std::move(path)), make_folder_(std::move(make_folder)) {}
  OpenSlot(OpenSlot&& other) noexcept;
  OpenSlot& operator=(OpenSlot&&) = delete;
  /// The file stays.
  ~OpenSlot() { unmap(); }

  /// Breaks the seal, and returns the first `bytes` of the file, whose space is reserved. The file
  /// is made anew if it does not fit, or has been removed.
  std::span<std::byte> open(std::int64_t bytes);
  [[nodiscard]] std::span<std::byte> memory() const { return memory_; }
  [[nodiscard]] Registration& registration() { return registration_; }
  /// Writes the trailer, and the seal last. A slot that has been wiped meanwhile stays so.
  void close(const Seal& seal, std::string_view trailer);
  void remove();

 private:
  [[nodiscard]] bool fits(std::int64_t bytes) const;
  void create(std::int64_t bytes);
  void unmap();

  fs::path path_;
  std::function<void()> make_folder_;
  std::span<std::byte> memory_;
  Registration registration_;
  std::uint64_t inode_ = 0;
};

/// A slot that is being read. It is mapped only where that cannot be a SIGBUS: in memory.
class SealedSlot {
 public:
  /// Nothing if its seal is broken.
  [[nodiscard]] static std::optional<SealedSlot> open(const fs::path& path);

  [[nodiscard]] const Seal& seal() const { return seal_; }
  /// As `File::read_to_check`.
  std::span<const std::byte> read_to_check(std::int64_t offset, std::span<std::byte> out) const;
  // These check what they read, and a failure is `damaged`.
  [[nodiscard]] std::vector<SlotEntry> index() const;
  [[nodiscard]] std::string description() const;
  void check(const SlotEntry& entry, Buffer& room) const;

 private:
  SealedSlot(File file, Seal seal);
  [[nodiscard]] std::string read(std::int64_t offset, std::int64_t bytes,
                                 std::uint64_t expected) const;

  File file_;
  Seal seal_;
  std::shared_ptr<const std::byte> mapping_;  // Up to the trailer.
};

}  // namespace shardkeep
