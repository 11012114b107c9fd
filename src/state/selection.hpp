#pragma once

#include <shardkeep/options.hpp>

namespace shardkeep {

/// What to make of a stored component that no rank's state has.
enum class OtherComponents {
  unexpected,
  skipped,
  carried,  ///< Skipped, and a component that only the state has is no error either.
};

/// All that decides what a restore loads.
struct Selection {
  Load load{};
  Scope scope = Scope::everything;
  OtherComponents others = OtherComponents::unexpected;
  /// Another version will be tried if this one is damaged.
  bool may_fall_back = false;
  bool warm_start = false;
  /// Called on all ranks just before the first tensor is touched.
  std::function<void()> before_loading{};
  /// Gets the components' notes once all is loaded.
  std::function<void(const std::string&)> tell{};
};

[[nodiscard]] bool is_left_out(const Load& load, const std::string& component);
[[nodiscard]] bool is_skipped(const Load& load, const TensorKey& key);

}  // namespace shardkeep
