// A local save has the stats since the last version. So that neither it nor a resume from it costs
// more as they pile up, their bulk goes once to a file `local.ID.stats` in the run folder.
#pragma once

#include <string>

#include "catalog/lock/lock.hpp"

namespace shardkeep {

/// Turns the lines of `UnsavedStats` into shorter ones, in which a line `@ID OFFSET BYTES` stands
/// for many, and back. One thread uses it at a time.
class LocalStats {
 public:
  static constexpr std::int64_t most_inline_bytes = 64 << 10;

  LocalStats(const WriterLock& lock, Log log);

  /// Stores the lines at the end durably, if they have grown past `most_inline_bytes`. If that
  /// fails, it warns once and returns them as they are.
  [[nodiscard]] std::string shorten(const std::string& lines);
  /// What is lost or damaged is left out with a warning, so that it cannot hold up a version.
  [[nodiscard]] std::string expand(const std::string& lines) const;

  /// What is stored from now on outlasts `remove_earlier_files`.
  void start_file();
  /// They are of no use once a version that started with this file is committed.
  void remove_earlier_files() const noexcept;

 private:
  struct Reference;

  [[nodiscard]] fs::path path_of(const std::string& id) const;
  [[nodiscard]] Reference store(std::string_view lines);
  void load(const Reference& reference, std::string& lines) const;

  const WriterLock& lock_;
  Log log_;
  std::string id_;
  std::int64_t end_ = 0;
  bool told_of_failure_ = false;
};

}  // namespace shardkeep
