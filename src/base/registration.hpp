#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

namespace shardkeep {

/// Whether devices may copy straight into a mapping. Its owner clears it before it unmaps.
struct Registration {
  std::span<std::byte> memory{};  ///< All of the mapping, or empty if it must not be registered.
  /// Nothing until it has been tried, and null if that has failed. Dropping it unregisters.
  std::optional<std::shared_ptr<void>> held{};
};

}  // namespace shardkeep
