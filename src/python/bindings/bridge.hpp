// How values, functions and errors cross between Python and the core.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>

#include <shardkeep/shardkeep.hpp>

namespace shardkeep::python {

namespace nb = nanobind;

/// Takes None, bool, int, float, str, bytes, and str-keyed dicts of those. A list, a tuple or a
/// dict's `items()` becomes an array.
[[nodiscard]] Json to_json(nb::handle value);
[[nodiscard]] nb::object to_python(const Json& value);
[[nodiscard]] nb::object to_python(const Error& error);
/// Needs the GIL.
[[nodiscard]] Error to_error(const nb::python_error& raised);

[[nodiscard]] Json to_json(const Restored& restored);
[[nodiscard]] nb::object to_python(const Saved& saved);
[[nodiscard]] Json to_json(const VersionInfo& info);
[[nodiscard]] Json to_json(const Listing& listing);
[[nodiscard]] Json to_json(const Verification& verification);

/// A Python function that any thread can call, copy and drop without the GIL.
class Callback {
 public:
  explicit Callback(nb::object function)
      : function_(new nb::object(std::move(function)), [](nb::object* held) {
          if (!nb::is_alive()) return;
          const nb::gil_scoped_acquire gil;
          delete held;
        }) {}

  /// Runs `use(function)` under the GIL. What Python raises becomes an `Error`.
  template <class Use>
  auto operator()(Use use) const {
    const nb::gil_scoped_acquire gil;
    try {
      return use(*function_);
    } catch (const nb::python_error& raised) {
      throw to_error(raised);
    }
  }

 private:
  std::shared_ptr<nb::object> function_;
};

using Unlocked = nb::call_guard<nb::gil_scoped_release>;

/// A result as a dict of its fields, or None.
template <class T>
nb::object described(const std::optional<T>& value) {
  return to_python(value ? to_json(*value) : Json());
}

template <class Work>
auto without_gil(const Work& work) {
  const nb::gil_scoped_release released;
  return work();
}

void bind_devices(nb::module_& module);
void bind_tensors(nb::module_& module);
void bind_state(nb::module_& module);
void bind_checkpointer(nb::module_& module);
void bind_readers(nb::module_& module);
void bind_formats(nb::module_& module);
void bind_loading(nb::module_& module);
void bind_mpi(nb::module_& module);
void bind_log(nb::module_& module);

}  // namespace shardkeep::python
