// PyTorch's devices, as the Python package drives them.
#include <nanobind/stl/function.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include "bridge.hpp"
#include "device/device.hpp"

namespace shardkeep::python {
namespace {

/// An op is its kind and its two views. A view is `on_host`, its address, the bytes of a word, the
/// number of its axes, its shape and its strides.
std::vector<std::int64_t> numbers_of(std::span<const DeviceOp> ops) {
  std::vector<std::int64_t> numbers;
  for (const DeviceOp& op : ops) {
    numbers.push_back(static_cast<std::int64_t>(op.kind));
    for (const MemoryView* view : {&op.to, &op.from}) {
      numbers.insert(numbers.end(), {view->on_host ? 1 : 0, view->address, view->word_bytes,
                                     std::ssize(view->shape)});
      numbers.insert(numbers.end(), view->shape.begin(), view->shape.end());
      numbers.insert(numbers.end(), view->strides.begin(), view->strides.end());
    }
  }
  return numbers;
}

/// Passes each call on to a `TorchDevice` of `_torch/device.py`.
class PythonDevice final : public Device {
 public:
  PythonDevice(int index, nb::object driver) : Device(index), driver_(std::move(driver)) {}

  void run(Lane lane, std::span<const DeviceOp> ops) override {
    const auto numbers = numbers_of(ops);
    drive([&](const nb::object& driver) {
      driver.attr("run")(lane == Lane::side,
                         nb::bytes(numbers.data(), std::span(numbers).size_bytes()));
    });
  }
  Allocation allocate(Lane lane, std::int64_t bytes) override {
    return allocation_from("allocate", lane == Lane::side, bytes);
  }
  Allocation allocate_pinned(std::int64_t bytes) override {
    return allocation_from("allocate_pinned", bytes);
  }
  void record(int event, Lane lane) override { call("record", event, lane == Lane::side); }
  void hold(Lane lane, int event) override { call("hold", lane == Lane::side, event); }
  bool has_passed(int event) override { return call("has_passed", event); }
  void wait(int event) override { call("wait", event); }
  void in_context(const std::function<void()>& work) override {
    if (nb::is_alive()) call("in_context", std::function([&] { without_gil(work); }));
  }
  void warn(const std::string& text) override { call("warn", text); }

 private:
  template <class Use>
  std::invoke_result_t<Use, const nb::object&> drive(const Use& use) const try {
    return driver_(use);
  } catch (const Error& error) {
    throw failure(error.cause());
  }

  bool call(const char* method, const auto&... arguments) {
    return drive(
        [&](const nb::object& driver) { return driver.attr(method)(arguments...).is(Py_True); });
  }

  Allocation allocation_from(const char* method, auto... arguments) {
    return drive([&](const nb::object& driver) {
      const nb::object tensor = driver.attr(method)(arguments...);
      return Allocation{nb::cast<std::int64_t>(tensor.attr("data_ptr")()),
                        std::make_shared<Callback>(tensor)};
    });
  }

  Callback driver_;
};

}  // namespace

void bind_devices(nb::module_& module) {
  nb::class_<Device>(module, "Device")
      .def_static(
          "driven_by",
          [](int index, nb::object driver) -> Device* {
            return new PythonDevice(index, std::move(driver));  // It lives as long as the process.
          },
          nb::rv_policy::reference);
}

}  // namespace shardkeep::python
