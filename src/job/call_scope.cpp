#include "job/call_scope.hpp"

#include "base/error.hpp"

namespace shardkeep {

void CallScope::refuse_if_inside(const Context* owner) {
  for (const CallScope* scope = innermost(); scope != nullptr; scope = scope->outer_) {
    if (scope->owner_ != owner) continue;
    fail(ErrorKind::misuse,
         "a hook or a state_dict must not call the Checkpointer that is running it; note what "
         "to do, and make the call from the training loop");
  }
}

const Context*& CallScope::background_owner() {
  static thread_local const Context* owner = nullptr;
  return owner;
}

const CallScope*& CallScope::innermost() {
  static thread_local const CallScope* scope = nullptr;
  return scope;
}

}  // namespace shardkeep
