#pragma once

#include <vector>

namespace shardkeep {

/// Catches signals while it lives, and then gives them back to the handlers that had them. Several
/// may watch the same signal. A forked child does not inherit the watch, and must not destroy it.
class SignalWatch {
 public:
  /// A signal that cannot be caught is `misuse`.
  explicit SignalWatch(std::vector<int> signals);
  SignalWatch(const SignalWatch&) = delete;
  SignalWatch& operator=(const SignalWatch&) = delete;
  ~SignalWatch();

  /// Whether one has come since the last call.
  [[nodiscard]] bool take();

 private:
  [[nodiscard]] unsigned count() const;

  std::vector<int> signals_;
  unsigned seen_ = 0;
};

}  // namespace shardkeep
