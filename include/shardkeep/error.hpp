#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace shardkeep {

enum class ErrorKind {
  absent,       ///< The run, version or snapshot that was asked for does not exist.
  damaged,      ///< Stored bytes are missing or are not what was written.
  mismatch,     ///< The checkpoint is sound, and does not fit the state.
  misuse,       ///< An argument is wrong, or the ranks disagree.
  io,           ///< The system refused or failed an operation. It may work later.
  busy,         ///< Another writer has the run.
  unsupported,  ///< The checkpoint needs a newer shardkeep, or a part that this build lacks.
  denied,       ///< S3 credentials are missing, or the server refuses them.
  no_bucket,    ///< The server has no such bucket.
  unreachable,  ///< The server does not answer. It may work later.
};

/// Where an error happened. What is unknown or does not apply is empty.
struct ErrorSite {
  std::string phase{};
  std::optional<int> rank{};
  std::string path{};
  std::string tensor{};
};

/// Every failure of the library. A collective call throws the same error on all ranks.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, std::string cause, ErrorSite site = {});

  [[nodiscard]] ErrorKind kind() const noexcept { return kind_; }
  /// The message without the site; `what()` has both.
  [[nodiscard]] const std::string& cause() const noexcept { return cause_; }
  [[nodiscard]] const ErrorSite& site() const noexcept { return site_; }

 private:
  ErrorKind kind_;
  std::string cause_;
  ErrorSite site_;
};

/// The text with control characters and invalid UTF-8 escaped, so that a terminal only shows it.
/// Use it on names from a checkpoint.
[[nodiscard]] std::string printable(std::string_view text);

}  // namespace shardkeep
