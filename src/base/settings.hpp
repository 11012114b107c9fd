// Defaults from outside the program: the site's file, the user's file, and the environment.
#pragma once

#include <map>
#include <optional>
#include <string>

#include <shardkeep/options.hpp>

namespace shardkeep {

struct Settings {
  detail::Defaults defaults;
  std::map<std::string, std::string> hints;
  /// By key, what is set and where, as in `"direct", from /etc/shardkeep/settings.toml`.
  std::map<std::string, std::string> origins;
  std::optional<Error> error;  ///< With this, the rest may be incomplete.
};

/// They are read once for the process, or again for as long as they have an error.
[[nodiscard]] Settings settings();

/// Throws that error.
void require_sound_settings();

}  // namespace shardkeep
