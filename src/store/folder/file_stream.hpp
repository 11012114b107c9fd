#pragma once

#include <map>
#include <vector>

#include "comm/comm.hpp"

namespace shardkeep {

/// On a network file system, files are opened and synced side by side.
inline constexpr int max_parallel_files = 8;

/// How extents reach the files of a save, which are known by their numbers. One thread at a time
/// uses it.
class FileWriter {
 public:
  /// For each file of a round, a number of calls to `write`.
  using Calls = std::map<int, std::size_t>;

  FileWriter() = default;
  FileWriter(const FileWriter&) = delete;
  FileWriter& operator=(const FileWriter&) = delete;
  virtual ~FileWriter() = default;

  /// Collective. Takes the calls that this rank needs, and returns those that it must make. They
  /// may be none once a rank has `failed`.
  [[nodiscard]] virtual Calls start_round(Calls needed, bool failed) = 0;
  /// Collective, before a file's calls in each round. It fails on all ranks or on none. Returns the
  /// descriptor that this rank's bytes go through as they lie in memory, or -1.
  virtual int open(int file) = 0;
  /// Collective. The extent may be empty. It fails unless all of it was reported written.
  virtual void write(int file, Extent extent) = 0;
  /// Collective, whatever has failed.
  virtual void close() = 0;
  /// Whether those reports come from the system's own calls. It is the same on all ranks.
  [[nodiscard]] virtual bool counts_bytes() const = 0;
};

/// Makes few long calls of a writer out of one rank's rounds.
///
/// With direct I/O, whole pages of long extents go past the page cache. The rest is held back for a
/// buffered round, since a disk's direct writes would wait for it.
class FileStream {
 public:
  /// For each file, extents in rising order.
  using Round = std::map<int, std::vector<Extent>>;
  struct Target {
    File file;  ///< It was opened before any write, so it hears of every failure.
    bool direct_io = false;
    bool shows_holes = false;  ///< Whether its space is reserved, and a hole until it is written.
  };

  /// `padded` is what `BlockSink::wants_padding` has said. Only whole pages are written then.
  FileStream(std::span<Target> targets, FileWriter& writer, bool padded)
      : targets_(targets), writer_(writer), padded_(padded) {}

  /// Collective. The bytes are free again when it returns. A failure goes to `error`.
  void write(const Round& round) noexcept { write(round, true); }
  /// Collective. Writes what has been held back.
  void flush() noexcept { write({}, false); }

  [[nodiscard]] const std::optional<Error>& error() const { return errors_.get(); }
  /// Why a direct write had to be made again through the page cache, if one had.
  [[nodiscard]] const std::string& refusal() const { return refusal_; }

 private:
  struct Call {
    Extent extent;
    bool direct_io = false;
  };
  using Calls = std::map<int, std::vector<Call>>;

  void write(const Round& round, bool may_hold) noexcept;
  [[nodiscard]] Calls calls_for(const Round& round, bool may_hold);
  void make_calls(int file, std::span<const Call> calls, std::size_t count);
  void write_direct(int file, int descriptor, Extent pages);

  std::span<Target> targets_;
  FileWriter& writer_;
  bool padded_;
  FirstError errors_;
  std::string refusal_;
  Round held_;
  std::vector<std::vector<std::byte>> held_memory_;
  std::int64_t held_bytes_ = 0;
};

}  // namespace shardkeep
