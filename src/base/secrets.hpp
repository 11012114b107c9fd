// Credentials are replaced by `<redacted>` before anything stores or prints them.
#pragma once

#include <string>
#include <string_view>

#include <shardkeep/json.hpp>

namespace shardkeep {

/// Text in which the addresses have lost their `user:password@`, and the keys in their queries.
[[nodiscard]] std::string without_credentials(std::string_view text);

/// A config without such addresses, and without what its names or its text show to be a credential.
/// Names count also within a text or a list, as in `--api-key=...`.
[[nodiscard]] Json without_secrets(const Json& config);

}  // namespace shardkeep
