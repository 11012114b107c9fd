// How values, functions and errors cross between Python and the core.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>

#include <shardkeep/shardkeep.hpp>

namespace shardkeep::python {

namespace nb = nanobind;

/// Takes None, bool, int, float, str, bytes, and lists and str-keyed dicts of those.
[[nodiscard]] Json to_json(nb::handle value);
[[nodiscard]] nb::object to_python(const Json& value);
[[nodiscard]] nb::object to_python(const Error& error);
/// Needs the GIL.
[[nodiscard]] Error to_error(const nb::python_error& raised);

[[nodiscard]] Json to_json(const Restored& restored);
[[nodiscard]] Json to_json(const VersionInfo& info);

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

template <class Work>
auto without_gil(Work work) {
  const nb::gil_scoped_release released;
  return work();
}

void bind_state(nb::module_& module);
void bind_jobs(nb::module_& module);

}  // namespace shardkeep::python
