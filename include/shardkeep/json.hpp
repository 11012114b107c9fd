#pragma once

#include <shardkeep/requirements.hpp>
// The rest may need what that has checked.
#include <map>
#include <string>

namespace shardkeep {

/// Configuration, metrics and small values. NaN, infinities, 64-bit integers and binary values
/// come back as they were given. Strings must be UTF-8.
using Json = nlohmann::json;

/// A value as the files spell it, with tagged objects for what strict JSON lacks.
[[nodiscard]] Json encode(const Json& value);
/// The reverse of `encode`.
[[nodiscard]] Json decode(const Json& stored);

/// The leaves of nested objects, with their keys joined by `/`. This is how metrics are named.
[[nodiscard]] std::map<std::string, Json> flatten(const Json& value);

}  // namespace shardkeep
