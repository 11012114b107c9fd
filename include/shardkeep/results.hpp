/// @file
/// Results. They are plain structs, and are the same on all ranks.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <shardkeep/json.hpp>
#include <shardkeep/version.hpp>

namespace shardkeep {

enum class Origin { resumed, warm_start };

struct ConfigChange {
  std::string key{};             ///< Nested keys are joined with `/`.
  std::optional<Json> stored{};  ///< Empty if that side lacks the key.
  std::optional<Json> current{};
};

/// A version or snapshot that a restore found damaged.
struct PassedOver {
  Version version = 0;
  std::string cause{};
};

/// What a restore did. Keys are `component/name`, and sorted.
struct Restored {
  Origin origin = Origin::resumed;
  Version version = 0;
  /// The last step that is done. It is 0 after a warm start of less than everything.
  std::int64_t step = 0;
  std::optional<std::int64_t> epoch{};
  int saved_ranks = 0;
  Json config{};
  Json metrics{};
  Json extra{};
  std::vector<std::string> loaded{};
  std::vector<std::string> skipped{};          ///< Left out or skipped on request.
  std::vector<std::string> missing{};          ///< In the state only.
  std::vector<std::string> unexpected{};       ///< In the checkpoint only.
  std::vector<std::string> started{};          ///< Per-rank state of ranks that are new.
  std::vector<std::string> dropped{};          ///< Per-rank state of ranks that are gone.
  std::vector<ConfigChange> config_changes{};  ///< On a resume, against `Options::config`.
  std::vector<PassedOver> passed_over{};       ///< Not empty if the restore fell back.
  /// It came from a local save. `version` is then the current one, or 0, and may be older.
  bool local = false;
};

/// A save that is committed, and what it cost by rank 0's clock. It converts to its `version`.
struct Saved {
  Version version = 0;  ///< 0 for a local save.
  std::int64_t step = 0;
  SaveCost cost{};

  operator Version() const { return version; }  // NOLINT(google-explicit-constructor)
};

/// How far the mirror has come.
struct Mirrored {
  Version version = 0;        ///< The bucket's current one, as this job last confirmed it; or 0.
  Version wanted = 0;         ///< The folder's.
  double behind_seconds = 0;  ///< How long the bucket has lacked a change; 0 if it lacks none.
  std::string problem{};      ///< Why the last attempt failed, if it did.
};

/// Of several at once, the one that is listed last counts.
enum class StopCause {
  none,
  clock,    ///< The job's end is near.
  signal,   ///< One of `Stop::signals`.
  request,  ///< `request_stop`.
  command,  ///< `shardkeep stop`.
};

/// Exit codes that the scripts in `slurm` understand, beside 0 for a run that is finished.
inline constexpr int exit_requeue = 75;  ///< Stopped with work left, and should be started again.
inline constexpr int exit_stopped = 76;  ///< Stopped on purpose, and should stay so.

/// What `Checkpointer::step` did.
struct Stepped {
  bool saving = false;  ///< This step is saved, or is being saved in the background.
  bool stop = false;    ///< A stop was asked for, and this step is committed. Leave the loop.
  StopCause cause = StopCause::none;
  /// What to exit with: `exit_requeue` for the clock or a signal, `exit_stopped` for another stop.
  int exit_code = 0;
  bool saving_locally = false;  ///< This step goes to a local save, and not to a version.
};

}  // namespace shardkeep
