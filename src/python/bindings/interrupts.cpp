#include "interrupts.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/interrupt.hpp"
#include "bridge.hpp"

namespace shardkeep::python {
namespace {

/// Inside `wait_with_handlers`, the place for what a handler raises.
thread_local std::optional<nb::python_error>* raised_by_handler = nullptr;

/// The C half of the module `signal`. A function of the other half would run the handlers.
nb::handle signal_module;

bool handler_has_raised() {
  if (!*raised_by_handler && PyErr_CheckSignals() != 0) raised_by_handler->emplace();
  return raised_by_handler->has_value();
}

/// The signal stays pending, so Python raises it even if the core gets over the error.
bool awaits_keyboard_interrupt() {
  if (PyOS_InterruptOccurred() == 0) return false;
  const bool is_default = signal_module.attr("getsignal")(signal_module.attr("SIGINT"))
                              .is(signal_module.attr("default_int_handler"));
  PyErr_SetInterrupt();
  return is_default;
}

Interrupt look() {
  if (::syscall(SYS_gettid) != ::getpid() || Py_IsInitialized() == 0) return Interrupt::nothing;
  const nb::gil_scoped_acquire gil;
  if (!(raised_by_handler != nullptr ? handler_has_raised() : awaits_keyboard_interrupt()))
    return Interrupt::nothing;
  return PySys_GetObject("ps1") != nullptr ? Interrupt::call : Interrupt::process;
}

}  // namespace

void watch_python_interrupts() {
  signal_module = nb::module_::import_("_signal").release();
  watch_interrupts(look);
}

void wait_with_handlers(const std::function<void()>& wait) {
  std::optional<nb::python_error> raised;
  auto* const outer = std::exchange(raised_by_handler, &raised);
  FirstError outcome;
  without_gil([&] { outcome.attempt(wait); });
  raised_by_handler = outer;
  if (raised) throw std::move(*raised);
  if (outcome.get()) throw Error(*outcome.get());
}

}  // namespace shardkeep::python
