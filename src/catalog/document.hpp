// The envelope of manifests and histories: a JSON object that starts with the checksum of the
// bytes after it, and has a format number. Every later format keeps this envelope.
#pragma once

#include <string>
#include <string_view>

#include "base/error.hpp"
#include "base/json.hpp"

namespace shardkeep {

inline constexpr int format_version = 1;

/// `members` is the text of the object's other members, without braces.
[[nodiscard]] std::string seal(std::string_view members);
/// The members of an object, one a line, for `seal`.
[[nodiscard]] std::string members_text(const Json& object);

/// Checks the envelope. A wrong checksum is `damaged`, and a newer format `unsupported`.
[[nodiscard]] Json unseal(std::string_view text);

/// Hands the unsealed object to `read`. A field that is missing or of the wrong type is `damaged`.
template <class Read>
auto read_document(std::string_view text, Read read) {
  try {
    return read(unseal(text));
  } catch (const Json::exception& error) {
    fail(ErrorKind::damaged, "a field is missing or wrong: {}", error.what());
  }
}

[[nodiscard]] std::string id_in(const Json& value);
/// A stored list of ranks, or of counts of them.
[[nodiscard]] std::vector<int> ranks_in(const Json& value);

}  // namespace shardkeep
