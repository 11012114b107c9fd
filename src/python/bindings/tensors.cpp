// Python's tensors as the core sees them. Each keeps its Python objects alive.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bridge.hpp"

namespace shardkeep::python {
namespace {

DType dtype_from(const std::string& name) {
  const auto dtype = dtype_named(name);
  if (!dtype) throw Error(ErrorKind::misuse, "the dtype " + name + " cannot be stored");
  return *dtype;
}

/// An object with `read(offset, memoryview)` and `write(offset, memoryview)`.
class PythonPiece final : public Piece {
 public:
  explicit PythonPiece(nb::object piece) : piece_(std::move(piece)) {}

  void read(std::int64_t offset, std::span<std::byte> out) override { call("read", offset, out); }
  void write(std::int64_t offset, std::span<const std::byte> in) override {
    // PyTorch has no read-only tensors.
    call("write", offset, {const_cast<std::byte*>(in.data()), in.size()});
  }

 private:
  void call(const char* method, std::int64_t offset, std::span<std::byte> bytes) {
    if (bytes.empty()) return;
    piece_([&](const nb::object& piece) {
      piece.attr(method)(offset,
                         nb::steal(PyMemoryView_FromMemory(reinterpret_cast<char*>(bytes.data()),
                                                           std::ssize(bytes), PyBUF_WRITE)));
    });
  }

  Callback piece_;
};

LocalTensor in_host_memory(const std::string& dtype, Shape shape, std::intptr_t address,
                           const Shape& strides, nb::object owner) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return host_tensor(reinterpret_cast<void*>(address), dtype_from(dtype), std::move(shape), strides,
                     std::make_shared<Callback>(std::move(owner)));
}

/// Until it is located, the piece's own address tells which tensors are the very same.
LocalTensor behind_piece(const std::string& dtype, const Shape& shape, const nb::object& piece) {
  return {.dtype = dtype_from(dtype),
          .shape = shape,
          .bytes = std::make_shared<PythonPiece>(piece),
          .footprint = Footprint{.address = reinterpret_cast<std::intptr_t>(piece.ptr()),
                                 .strides = Shape(shape.size())}};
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
      .def_static("in_host_memory", in_host_memory)
      .def_static("behind_piece", behind_piece)
      .def("locate",
           [](LocalTensor& local, int space, std::int64_t address, Shape strides, int reading) {
             local.footprint = {space, address, std::move(strides), element_bytes(local.dtype),
                                reading};
           })
      .def("watch_with", watch_with)
      .def_rw("unwatched", &LocalTensor::unwatched);
}

}  // namespace shardkeep::python
