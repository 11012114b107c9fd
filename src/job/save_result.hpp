// How the Python package shares a save's result. It is not part of the public API.
#pragma once

#include <memory>

#include <shardkeep/checkpointer.hpp>

namespace shardkeep {

class SaveOperation;

/// Refers to one save. It may outlive its Checkpointer.
class SaveResult {
 public:
  /// The last save that the Checkpointer has started.
  explicit SaveResult(const Checkpointer& checkpointer);

  /// Collective. Waits for the save. Returns its version if that is committed, even if something
  /// failed afterwards; the Checkpointer's next call reports that. Otherwise throws its error.
  [[nodiscard]] Version wait() const;

 private:
  std::shared_ptr<SaveOperation> save_;
};

}  // namespace shardkeep
