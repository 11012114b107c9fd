// Python's tensors as the core sees them. Each keeps its Python objects alive.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bridge.hpp"
#include "device/digests.hpp"
#include "device/piece.hpp"

namespace shardkeep::python {
namespace {

DType dtype_from(const std::string& name) {
  const auto dtype = dtype_named(name);
  if (!dtype) throw Error(ErrorKind::misuse, "the dtype " + name + " cannot be stored");
  return *dtype;
}

LocalTensor in_memory(Device* device, std::int64_t address, const std::string& dtype, Shape shape,
                      Shape strides, int reading, nb::object owner) {
  return detail::framework_tensor(device, address, dtype_from(dtype), std::move(shape),
                                  std::move(strides), reading,
                                  std::make_shared<Callback>(std::move(owner)));
}

/// `source` has `read(offset, memoryview)`. Its own address tells which tensors are the very same.
LocalTensor streamed(const std::string& dtype, const Shape& shape, const nb::object& source) {
  const auto read = [held = Callback(source)](std::int64_t offset, std::span<std::byte> out) {
    if (out.empty()) return;
    held([&](const nb::object& object) {
      object.attr("read")(offset,
                          nb::steal(PyMemoryView_FromMemory(reinterpret_cast<char*>(out.data()),
                                                            std::ssize(out), PyBUF_WRITE)));
    });
  };
  LocalTensor local = streamed_tensor(dtype_from(dtype), shape, read);
  local.footprint = {.address = reinterpret_cast<std::intptr_t>(source.ptr()),
                     .strides = Shape(shape.size())};
  return local;
}

std::vector<std::uint64_t> digests(const std::vector<LocalTensor>& tensors) {
  std::vector<SizedPiece> pieces;
  pieces.reserve(tensors.size());
  for (const LocalTensor& local : tensors)
    pieces.push_back({local.bytes.get(), volume(local.shape) * element_bytes(local.dtype)});
  return folded_digests(pieces);
}

void watch_with(LocalTensor& local, nb::object watch) {
  const Callback callback(std::move(watch));
  local.revision = [callback] {
    return callback(
        [](const nb::object& held) { return nb::cast<std::int64_t>(held.attr("revision")()); });
  };
  local.lock_memory = [callback] {
    return callback([](const nb::object& held) {
      return std::make_shared<Callback>(held.attr("lock_memory")());
    });
  };
}

}  // namespace

void bind_tensors(nb::module_& module) {
  nb::class_<LocalTensor>(module, "LocalTensor")
      .def_static("in_memory", in_memory, nb::arg().none(), nb::arg(), nb::arg(), nb::arg(),
                  nb::arg(), nb::arg(), nb::arg())
      .def_static("streamed", streamed)
      .def("watch_with", watch_with)
      .def_rw("pinned_for", &LocalTensor::pinned_for)
      .def_rw("unwatched", &LocalTensor::unwatched);
  module.def("digests", digests);
}

}  // namespace shardkeep::python
