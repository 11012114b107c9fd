#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <string>

#include <shardkeep/error.hpp>
#include <shardkeep/json.hpp>

namespace common {

/// `mismatch` if a stored config has another value for one of the `settings`, whose keys are the
/// names of flags. A key that it lacks, as after an import, is not compared.
inline void require_same(const shardkeep::Json& stored, const shardkeep::Json& settings) {
  std::string was;
  std::string now;
  for (const auto& [key, value] : settings.items()) {
    if (!stored.contains(key) || stored[key] == value) continue;
    std::string flag = key;
    std::ranges::replace(flag, '_', '-');
    was += fmt::format(" --{} {}", flag, shardkeep::printable(stored[key].dump()));
    now += fmt::format(" --{} {}", flag, value.dump());
  }
  if (was.empty()) return;
  throw shardkeep::Error(
      shardkeep::ErrorKind::mismatch,
      fmt::format("the checkpoint was trained with{}, and this job has{}; pass the same, or start "
                  "afresh in another --dir",
                  was, now));
}

}  // namespace common
