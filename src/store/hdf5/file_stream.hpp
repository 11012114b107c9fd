#pragma once

#include <vector>

#include "base/buffer.hpp"
#include "store/read_back.hpp"

namespace shardkeep {

/// How extents reach one file of a save.
class FileWriter {
 public:
  FileWriter() = default;
  FileWriter(const FileWriter&) = delete;
  FileWriter& operator=(const FileWriter&) = delete;
  virtual ~FileWriter() = default;

  /// Local. The descriptor that this rank's bytes go through as they lie in memory, or -1.
  [[nodiscard]] virtual int descriptor() const = 0;
  /// All ranks call it equally often, on any one thread. The extents rise and are not empty.
  virtual void write(std::span<const Extent> extents) = 0;
  /// All ranks call it, whatever has failed.
  virtual void close() = 0;
};

/// One rank's rounds into one file, each as one call of a writer.
///
/// With direct I/O, whole pages of long extents go past the page cache. The rest is held back for a
/// buffered round, so that no page is written both ways.
class FileStream {
 public:
  /// `read_back` learns what to look for once all ranks have written.
  FileStream(File& file, FileWriter& writer, ReadBack& read_back, bool direct);

  /// The bytes are free again when it returns.
  void write(std::vector<Extent> extents);
  /// A buffered round, which takes along what has been held back.
  void write_buffered(std::vector<Extent> extents);
  /// Why a direct write had to be made again through the page cache, if one had.
  [[nodiscard]] const std::string& refusal() const { return refusal_; }

 private:
  void write_direct(std::span<const Extent> pages);

  File& file_;
  FileWriter& writer_;
  ReadBack& read_back_;
  bool direct_;
  std::string refusal_;
  std::vector<Extent> held_;
  std::vector<std::vector<std::byte>> held_memory_;
  std::int64_t held_bytes_ = 0;
};

}  // namespace shardkeep
