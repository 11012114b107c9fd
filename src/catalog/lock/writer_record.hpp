#pragma once

#include <string>

#include "catalog/paths.hpp"

namespace shardkeep {

inline constexpr double max_lease_seconds = 86'400;

/// `writer.json`: who has the run, or had it last.
struct WriterRecord {
  std::string token{};  ///< Empty if there is no record, or it makes no sense.
  std::string host{};
  std::int64_t pid = 0;
  std::string process{};  ///< As `process_id` gives it.
  std::string job_id{};
  int restart_count = 0;
  double lease_seconds = 0;

  [[nodiscard]] std::string text() const;
  /// For a message.
  [[nodiscard]] std::string name() const;
};

[[nodiscard]] WriterRecord last_writer(const RunPaths& paths);

}  // namespace shardkeep
