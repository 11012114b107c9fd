// Python runs its signal handlers only between its own instructions, so the core's waits look.
#pragma once

#include <functional>

namespace shardkeep::python {

/// From now on, a Ctrl-C that would raise KeyboardInterrupt ends a wait of the main thread. A
/// program's own handlers run after the call, since they may use the object that is in it.
void watch_python_interrupts();

/// Gives up the GIL for a wait in which all handlers may run. What one raises ends the wait.
void wait_with_handlers(const std::function<void()>& wait);

}  // namespace shardkeep::python
