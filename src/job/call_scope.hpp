#pragma once

#include <utility>

#include "base/error.hpp"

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

  static void refuse_if_inside(const Context* owner) {
    for (const CallScope* scope = innermost(); scope != nullptr; scope = scope->outer_) {
      if (scope->owner_ != owner) continue;
      fail(ErrorKind::misuse,
           "a hook or a state_dict must not call the Checkpointer that is running it; note what "
           "to do, and make the call from the training loop");
    }
  }

  /// Marks the I/O thread, whose hooks must not even make the calls that are local.
  [[nodiscard]] static const Context*& background_owner() {
    static thread_local const Context* owner = nullptr;
    return owner;
  }

 private:
  static const CallScope*& innermost() {
    static thread_local const CallScope* scope = nullptr;
    return scope;
  }

  const Context* owner_;
  const CallScope* outer_;
};

}  // namespace shardkeep
