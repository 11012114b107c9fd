#pragma once

#include <unistd.h>

#include <memory>

namespace shardkeep {

/// Remembers the process that made it. A forked child has a copy of each object, but not its
/// threads and not a usable MPI.
class HomeProcess {
 public:
  [[nodiscard]] bool in_forked_child() const { return ::getpid() != pid_; }

 private:
  pid_t pid_ = ::getpid();
};

/// In a forked child, lets go of an object without ending it, which would wait for those threads.
template <class T>
void forget_if_inherited(std::unique_ptr<T>& object) {
  if (object && object->home.in_forked_child()) [[maybe_unused]]
    const T* leaked = object.release();
}

}  // namespace shardkeep
