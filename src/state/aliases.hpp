// Tensors that share memory. Nothing here is collective.
#pragma once

#include <functional>
#include <map>

#include "state/declared.hpp"

namespace shardkeep {

/// Finds the tensors of one walk that are the very same.
class SameTensors {
 public:
  /// Returns the name under which the key's component has added this tensor before, or none.
  /// `stored` is what a restore loads into it, and other contents than those that an earlier
  /// component loads there are a `mismatch`. Within a component, `match` makes that comparison.
  [[nodiscard]] std::string add(const TensorKey& key, LocalTensor local, const Placement& placement,
                                const TensorInfo* stored);

 private:
  using Identity = std::tuple<Footprint, DType, std::vector<Shape>>;
  struct Firsts {
    TensorKey key;                          // Of the component that has added it last.
    std::vector<const TensorInfo*> stored;  // Of all components, one for each shape.
  };

  std::map<Identity, Firsts> firsts_;
  std::vector<std::shared_ptr<Piece>> alive_;  // Or a later tensor could get the same address.
};

/// Notices when a restore overwrites what it has loaded into one tensor by loading another, as it
/// would with a transposed view or a slice.
class OverlapGuard {
 public:
  /// Puts itself before the pieces of those tensors that are loaded and may overlap.
  OverlapGuard(std::vector<Declared>& tensors,
               const std::function<bool(const TensorKey&)>& is_loaded);

  /// Once all is loaded. A tensor that does not have its stored bytes is a `mismatch`.
  void check() const;

 private:
  class Witness;

  struct Watched {
    TensorKey key;
    TensorKey other;
    std::shared_ptr<Witness> piece;
  };

  std::vector<Watched> watched_;
};

}  // namespace shardkeep
