// What every export needs.
#pragma once

#include <vector>

#include <shardkeep/formats.hpp>

#include "base/error.hpp"
#include "base/file.hpp"
#include "layout/region.hpp"

namespace shardkeep {

/// A file or folder that is built aside, and is removed unless it is published.
class Output {
 public:
  enum class Kind { file, folder };

  /// Without `force`, a destination that is there is refused, unless it is an empty folder.
  Output(const fs::path& destination, Kind kind, bool force);
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output();

  /// Where to write, and sync, one file. In a folder that is there, they appear in this order, and
  /// other files stay.
  [[nodiscard]] fs::path add(const std::string& name);
  [[nodiscard]] bool has(const std::string& name) const;
  void publish();
  /// As an absolute path.
  [[nodiscard]] const fs::path& destination() const { return destination_; }

 private:
  void require_free() const;

  fs::path destination_;
  Kind kind_;
  bool force_;
  fs::path aside_;
  std::vector<std::string> names_;
};

/// Fills `out` with a tensor's bytes from an offset on.
using ReadBytes = std::function<void(std::int64_t offset_bytes, std::span<std::byte> out)>;

[[nodiscard]] ReadBytes bytes_of(const Contents& version, const TensorKey& key);

/// Copies bytes into files, a little at a time.
class Copier {
 public:
  Copier(std::int64_t total_bytes, const Progress& progress)
      : total_bytes_(total_bytes), progress_(progress) {}

  void copy(const ReadBytes& read, Range bytes, File& file, std::int64_t offset);

 private:
  std::int64_t total_bytes_;
  const Progress& progress_;
  std::int64_t done_bytes_ = 0;
  std::vector<std::byte> chunk_ = std::vector<std::byte>(8 << 20);
};

}  // namespace shardkeep
