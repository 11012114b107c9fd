#pragma once

namespace shardkeep {

struct Context;

/// Marks this thread as working for a Checkpointer. The program's hooks and `state_dict` run inside
/// that work, so a call from them would wait for itself or pull the state away under it.
class CallScope {
 public:
  /// A scope inside another of the same Checkpointer is `misuse`.
  explicit CallScope(const Context* owner) : owner_(owner), outer_(innermost()) {
    refuse_if_inside(owner);
    innermost() = this;
  }
  CallScope(const CallScope&) = delete;
  CallScope& operator=(const CallScope&) = delete;
  ~CallScope() { innermost() = outer_; }

  static void refuse_if_inside(const Context* owner);
  /// Marks the I/O thread, whose hooks must not even make the calls that are local.
  [[nodiscard]] static const Context*& background_owner();

 private:
  /// It is not inline, since the Python binding would get a copy of its own.
  static const CallScope*& innermost();

  const Context* owner_;
  const CallScope* outer_;
};

}  // namespace shardkeep
