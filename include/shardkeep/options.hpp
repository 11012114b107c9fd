// Options and results. They are plain structs, meant for designated initialisers, and grow only at
// the end.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <shardkeep/json.hpp>
#include <shardkeep/names.hpp>
#include <shardkeep/version.hpp>

namespace shardkeep {

/// Which versions survive a save. With nothing set, all do.
struct Keep {
  std::optional<int> last{};
};

enum class LogLevel { debug, info, warning, error, off };

/// Messages go to standard error.
struct Logging {
  LogLevel level = LogLevel::info;
  bool all_ranks = false;
};

/// How bytes move. It must be the same on all ranks.
struct Transfer {
  /// What a save or restore may use on each rank, beside the rank's own tensors.
  std::int64_t budget_bytes = std::int64_t{256} << 20;
  /// The unit of checksums and of ownership: a power of two.
  std::int64_t block_bytes = std::int64_t{1} << 20;
  /// Passed to MPI-IO, and in force when the files are created.
  std::map<std::string, std::string> hints{};
};

struct Options {
  Keep keep{};
  /// Stored with each version. Rank 0's counts.
  Json config{};
  Transfer transfer{};
  Logging log{};
};

struct ReaderOptions {
  Transfer transfer{};
  Logging log{};
};

/// Stored with one version. Rank 0's counts.
struct Notes {
  std::optional<std::int64_t> epoch{};
  Json extra{};
};

/// What a restore loads. It must be the same on all ranks.
struct Load {
  /// If false, keys that only the state or only the checkpoint has are reported, not refused.
  bool strict = true;
  /// Components that are not loaded.
  std::vector<std::string> leave_out{};
  /// Patterns of `component/name` that are not loaded, such as `model/head.*`.
  std::vector<std::string> skip{};
  /// Convert floating-point tensors whose dtype differs from the stored one.
  bool cast = false;
  /// By component: from the names under which the state is saved to those in this checkpoint.
  std::map<std::string, Names> rename{};
};

/// What a restore did. Keys are `component/name`, sorted, and the same on all ranks.
struct Restored {
  Version version = 0;
  std::int64_t step = 0;
  std::optional<std::int64_t> epoch{};
  int saved_ranks = 0;
  Json config{};
  Json metrics{};
  Json extra{};
  std::vector<std::string> loaded{};
  std::vector<std::string> skipped{};     ///< Left out or skipped on request.
  std::vector<std::string> missing{};     ///< In the state only.
  std::vector<std::string> unexpected{};  ///< In the checkpoint only.
  std::vector<std::string> started{};     ///< Per-rank state of ranks that are new.
  std::vector<std::string> dropped{};     ///< Per-rank state of ranks that are gone.
};

}  // namespace shardkeep
