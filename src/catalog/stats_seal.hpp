#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "base/hash.hpp"
#include "base/json.hpp"

namespace shardkeep {

/// The length and the checksum of some lines of stats. It grows without a look at the old lines.
struct StatsSeal {
  std::int64_t bytes = 0;
  std::uint64_t chain = 0;

  /// Each line ends in a newline.
  [[nodiscard]] StatsSeal extended_by(std::string_view lines) const {
    StatsSeal next{bytes + std::ssize(lines), chain};
    while (!lines.empty()) {
      const auto size = std::min(lines.find('\n'), lines.size() - 1) + 1;
      next.chain = digest_of(std::array{next.chain, checksum(lines.substr(0, size))});
      lines.remove_prefix(size);
    }
    return next;
  }

  /// Whether these lines start with the sealed ones.
  [[nodiscard]] bool holds_for(std::string_view lines) const {
    return StatsSeal().extended_by(lines.substr(0, bytes)) == *this;
  }

  [[nodiscard]] Json to_json() const { return {{"bytes", bytes}, {"checksum", to_hex(chain)}}; }

  /// The member `stats` of a history or a manifest, if it has one.
  [[nodiscard]] static std::optional<StatsSeal> in(const Json& document) {
    const auto stored = document.find("stats");
    if (stored == document.end()) return std::nullopt;
    return StatsSeal{integer_in(stored->at("bytes"), 0, std::int64_t{1} << 60),
                     from_hex(stored->at("checksum").get<std::string>())};
  }

  bool operator==(const StatsSeal&) const = default;
};

}  // namespace shardkeep
