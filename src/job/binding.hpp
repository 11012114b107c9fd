// What the Python package needs of a Checkpointer beyond the public API.
#pragma once

#include <functional>
#include <memory>

#include <shardkeep/checkpointer.hpp>

#include "base/process.hpp"

namespace shardkeep {

class SaveOperation;
struct Context;

/// Refers to one save. It may outlive its Checkpointer.
class SaveResult {
 public:
  /// Collective. Waits for the save. Returns its version if that is committed, even if something
  /// failed afterwards; the Checkpointer's next call reports that. Otherwise throws its error.
  [[nodiscard]] Version wait() const;

 private:
  friend struct Binding;

  HomeProcess home_;
  const Context* owner_ = nullptr;  // Only to compare.
  std::shared_ptr<SaveOperation> save_;
};

struct Binding {
  /// The last save that the Checkpointer has started.
  [[nodiscard]] static SaveResult last_save(const Checkpointer& checkpointer);

  /// `Checkpointer::step` with a state that is only made if the step saves. `state` must not throw.
  static Stepped step(Checkpointer& checkpointer, const std::function<const State&()>& state,
                      std::int64_t step, const Json& metrics, const Notes& notes);

  /// Local. Waits for the saves in flight and throws their error, unless it is closed or inherited.
  static void raise_background(Checkpointer& checkpointer);

  /// For the ways to end it that cannot throw.
  static void refuse_inside_hook(const Checkpointer& checkpointer);
};

}  // namespace shardkeep
