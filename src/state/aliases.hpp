// Tensors that share memory. Nothing here is collective.
#pragma once

#include <functional>
#include <map>

#include "state/declared.hpp"

namespace shardkeep {

/// Finds the tensors of one walk that are the very same.
class SameTensors {
 public:
  /// Returns the keys that were added with this tensor before. It is kept alive, or a later one
  /// could get its address.
  [[nodiscard]] std::vector<TensorKey> add(const TensorKey& key, LocalTensor local,
                                           const Placement& placement);

 private:
  using Identity = std::tuple<Footprint, DType, std::vector<Shape>>;

  std::map<Identity, std::vector<TensorKey>> keys_;
  std::vector<std::shared_ptr<Piece>> alive_;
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
