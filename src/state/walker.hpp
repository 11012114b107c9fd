// Turns a live State into this rank's declarations. Nothing here is collective.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <shardkeep/state.hpp>

#include "state/declared.hpp"
#include "state/lazy.hpp"
#include "state/object_entries.hpp"
#include "state/selection.hpp"

namespace shardkeep {

/// Something about a rank's state that only has a meaning together with the other ranks'
/// annotations.
struct Annotation {
  enum class Kind : std::uint8_t {
    component,        ///< The state has this component.
    left_out,         ///< It has this component, and does not load it.
    lazy,             ///< It has this component, which refers to whatever is stored of it.
    value,            ///< It wants this value.
    skipped,          ///< It has this key, and was told not to load it.
    resizable,        ///< This per-rank state may gain and lose ranks.
    optional,         ///< It may lack this key, and so may the checkpoint.
    takes_unclaimed,  ///< It would take names of this component that no rank declares.
    pattern,          ///< It was given this placement pattern,
    matched_pattern,  ///< and a name matched it.
  };

  Kind kind = Kind::component;
  TensorKey key;

  auto operator<=>(const Annotation&) const = default;
  static auto fields(auto& self) { return std::tie(self.kind, self.key); }
};

struct DeclaredValue {
  TensorKey key;
  std::string text;
  int rank = 0;
  bool may_differ = false;

  static auto fields(auto& self) {
    return std::tie(self.key, self.text, self.rank, self.may_differ);
  }
};

/// Tells whether a tensor has changed since the walk.
struct Revision {
  TensorKey key;
  std::function<std::int64_t()> current;
  std::int64_t captured = 0;
  std::function<std::shared_ptr<void>()> lock_memory{};
};

struct Walked {
  std::vector<Declared> tensors;      ///< Sorted by key. Per-rank values are among them.
  std::vector<DeclaredValue> values;  ///< For a save.
  std::vector<Revision> revisions;    ///< For a save.
  std::vector<Annotation> annotations;
  /// For a restore: what to do, in order, once every tensor has arrived.
  std::vector<std::function<void()>> actions;
  /// For a restore: the lazy components that it loads, and whether with their optimizer state.
  std::vector<std::pair<LazyMember, bool>> lazy;
  /// For a restore: what the actions have found.
  std::shared_ptr<Findings> findings = std::make_shared<Findings>();
};

[[nodiscard]] std::vector<std::string> component_names(const State& state);
[[nodiscard]] std::vector<LazyMember> lazy_members(const State& state);
[[nodiscard]] Walked walk_to_save(const State& state, int rank);
[[nodiscard]] Walked walk_to_restore(const State& state, int rank, int ranks,
                                     const VersionInfo& stored, const Selection& selection,
                                     const std::vector<TensorKey>& unclaimed);

}  // namespace shardkeep
