#include "state.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace shardkeep::python {
namespace {

using Array = nb::ndarray<nb::ro, nb::device::cpu>;

/// What a Python function gets during its walk.
struct Walk {
  Entries& entries;
  const PythonState& state;
};

DType dtype_from(const std::string& name) {
  const auto dtype = dtype_named(name);
  if (!dtype) throw Error(ErrorKind::misuse, "the dtype " + name + " cannot be stored");
  return *dtype;
}

std::function<void(const Json&)> loader(const std::optional<nb::callable>& load) {
  if (!load) return {};
  return [callback = Callback(*load)](const Json& value) {
    callback([&](const nb::object& call) { call(to_python(value)); });
  };
}

/// The array has the tensor's memory, as any type of the same size.
void declare_array(Walk& walk, const Slot& slot, const Array& array, const std::string& dtype,
                   const std::optional<nb::callable>& revision) {
  if (static_cast<std::int64_t>(array.itemsize()) != element_bytes(dtype_from(dtype))) {
    throw Error(ErrorKind::misuse, "the array's elements are not of the size of " + dtype);
  }
  LocalTensor local = host_tensor(const_cast<void*>(array.data()), dtype_from(dtype),
                                  {array.shape_ptr(), array.shape_ptr() + array.ndim()},
                                  {array.stride_ptr(), array.stride_ptr() + array.ndim()},
                                  std::make_shared<Array>(array));
  if (revision) {
    local.revision = [callback = Callback(*revision)] {
      return callback([](const nb::object& call) { return nb::cast<std::int64_t>(call()); });
    };
  }
  walk.entries.tensor(slot, std::move(local));
}

void declare_streamed(Walk& walk, const Slot& slot, const std::string& dtype, const Shape& shape,
                      const nb::callable& read, nb::handle identity) {
  LocalTensor local = streamed_tensor(
      dtype_from(dtype), shape,
      [callback = Callback(read)](std::int64_t offset, std::span<std::byte> out) {
        callback([&](const nb::object& call) {
          call(offset, nb::steal(PyMemoryView_FromMemory(reinterpret_cast<char*>(out.data()),
                                                         std::ssize(out), PyBUF_WRITE)));
        });
      });
  local.identity = identity.ptr();
  walk.entries.tensor(slot, std::move(local));
}

/// What the component has stored: replicated, or of one holder, where "" is this rank. A holder's
/// values are not known before the restore, and are None.
nb::object stored_part(const Walk& walk, const std::optional<std::string>& given) {
  const VersionInfo* stored = walk.entries.stored();
  if (stored == nullptr) return nb::none();
  const std::string holder = given == "" ? std::to_string(walk.entries.rank()) : given.value_or("");
  const auto shared = stored->values.find(walk.entries.component());
  Json values = given || shared == stored->values.end() ? Json::object() : Json(shared->second);
  Json tensors = Json::object();
  for (const TensorInfo& tensor : stored->tensors) {
    if (tensor.key.component != walk.entries.component() || tensor.key.holder != holder) continue;
    if (tensor.is_json) {
      values[tensor.key.name] = nullptr;
    } else {
      tensors[tensor.key.name] = Json::array({dtype_name(tensor.dtype), tensor.shape});
    }
  }
  return nb::make_tuple(to_python(tensors), to_python(values));
}

void bind_slot(nb::module_& module) {
  nb::class_<Slot>(module, "Slot")
      .def("__init__",
           [](Slot* slot, const std::string& name) {
             new (slot) Slot{.name = name, .own_name = name};
           })
      .def_rw("name", &Slot::name)
      .def_rw("buffer", &Slot::buffer)
      .def_rw("skipped", &Slot::skipped)
      .def("place_boxes",
           [](Slot& slot, const Shape& global_shape,
              const std::vector<std::tuple<Shape, Shape, Shape>>& held) {
             std::vector<LocalBox> list;
             list.reserve(held.size());
             for (const auto& [offset, shape, local_offset] : held)
               list.push_back({offset, shape, local_offset});
             slot.placement = boxes(global_shape, std::move(list));
           })
      .def("place_per_rank", [](Slot& slot, const std::string& id, bool keep) {
        slot.placement = per_rank({id, keep ? OnResize::keep : OnResize::refuse});
      });
}

}  // namespace

void PythonState::add(const std::string& name, nb::callable walk, const std::string& role) {
  const Component component = [this, callback = Callback(std::move(walk))](Entries& entries) {
    callback([&](const nb::object& call) { call(Walk{entries, *this}); });
  };
  const auto add_as = [&]<class Tagged>(Tagged walker) {
    const auto kept = std::make_shared<Tagged>(std::move(walker));
    state_.add(name, *kept);
    walkers_[name] = kept;
  };
  role == "model"       ? add_as(Walker<Role::model>{component})
  : role == "scheduler" ? add_as(Walker<Role::scheduler>{component})
                        : add_as(Walker<Role::other>{component});
}

void bind_state(nb::module_& module) {
  bind_slot(module);
  nb::class_<PythonState>(module, "State").def(nb::init<>()).def("add", &PythonState::add);
  nb::class_<Walk>(module, "Entries")
      .def("slot", [](Walk& walk, const std::string& name) { return walk.entries.slot(name); })
      .def("slot_of",
           [](Walk& walk, const std::string& component, const std::string& name) {
             return walk.entries.slot_of(walk.state.identity_of(component), name);
           })
      .def("will_load", [](Walk& walk, const Slot& slot) { return walk.entries.will_load(slot); })
      .def("stored", stored_part, nb::arg().none())
      .def("tensor", declare_array, nb::arg(), nb::arg().noconvert(), nb::arg(), nb::arg().none())
      .def("streamed", declare_streamed)
      .def(
          "value",
          [](Walk& walk, const Slot& slot, nb::handle current,
             const std::optional<nb::callable>& load) {
            walk.entries.value(slot, to_json(current), loader(load));
          },
          nb::arg(), nb::arg().none(), nb::arg().none())
      .def("random_stream",
           [](Walk& walk, const std::string& id, nb::handle current, const nb::callable& load,
              const nb::callable& reseed) {
             declare_stream(walk.entries, id, to_json(current), loader(load), loader(reseed));
           })
      .def("after_restore", [](Walk& walk, const nb::callable& action) {
        walk.entries.after_restore(
            [callback = Callback(action)] { callback([](const nb::object& call) { call(); }); });
      });
}

}  // namespace shardkeep::python
