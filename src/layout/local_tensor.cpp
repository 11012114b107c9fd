// The tensors that a program makes of its own memory, or of a function.
#include <memory>
#include <utility>

#include "base/error.hpp"
#include "layout/region.hpp"
#include "layout/strided.hpp"

namespace shardkeep {
namespace {

class HostPiece final : public Piece {
 public:
  HostPiece(void* data, Strided places, std::shared_ptr<void> owner)
      : data_(static_cast<std::byte*>(data)),
        places_(std::move(places)),
        owner_(std::move(owner)) {}

  void read(std::int64_t offset, std::span<std::byte> out) override {
    places_.for_each_run({offset, offset + std::ssize(out)}, [&](auto place, auto done, auto size) {
      copy_run(&out[done], data_ + place, size);
    });
  }
  void write(std::int64_t offset, std::span<const std::byte> in) override {
    places_.for_each_run({offset, offset + std::ssize(in)}, [&](auto place, auto done, auto size) {
      copy_run(data_ + place, &in[done], size);
    });
  }
  std::byte* address() override { return places_.contiguous() ? data_ : nullptr; }

 private:
  std::byte* data_;
  Strided places_;
  std::shared_ptr<void> owner_;
};

}  // namespace

LocalTensor host_tensor(void* data, DType dtype, Shape shape, const Shape& strides,
                        std::shared_ptr<void> owner) {
  if (const auto problem = shape_problem(shape, dtype)) fail(ErrorKind::misuse, "{}", *problem);
  if (!strides.empty() && strides.size() != shape.size()) {
    fail(ErrorKind::misuse, "the strides {} do not fit the shape {}", shape_text(strides),
         shape_text(shape));
  }
  if (data == nullptr && volume(shape) > 0) {
    fail(ErrorKind::misuse, "a tensor of shape {} has no memory", shape_text(shape));
  }
  Footprint footprint{.address = reinterpret_cast<std::intptr_t>(data),
                      .strides = strides.empty() ? row_major_strides(shape) : strides,
                      .element_bytes = element_bytes(dtype)};
  Strided places(shape, footprint.strides, 0, footprint.element_bytes);
  return {.dtype = dtype,
          .shape = std::move(shape),
          .bytes = std::make_shared<HostPiece>(data, std::move(places), std::move(owner)),
          .footprint = std::move(footprint)};
}

LocalTensor host_field(void* first, DType dtype, Shape shape, std::int64_t row_stride_bytes,
                       std::shared_ptr<void> owner) {
  LocalTensor local = host_tensor(first, dtype, shape, {}, owner);
  const auto row_bytes = shape.empty() ? 0 : row_major_strides(shape)[0] * element_bytes(dtype);
  if (shape.empty() || row_stride_bytes < row_bytes) {
    fail(ErrorKind::misuse, "rows of the shape {} cannot lie {} bytes apart", shape_text(shape),
         row_stride_bytes);
  }
  if (row_stride_bytes == row_bytes || volume(shape) == 0) return local;
  const Strided places({shape[0], row_bytes}, {row_stride_bytes, 1}, 0, 1);
  // A footprint counts elements, and a write to another field would look like one to this.
  return {.dtype = dtype,
          .shape = std::move(shape),
          .bytes = std::make_shared<HostPiece>(first, places, std::move(owner)),
          .unwatched = true};
}

LocalTensor streamed_tensor(DType dtype, Shape shape,
                            std::function<void(std::int64_t, std::span<std::byte>)> read) {
  struct Streamed final : Piece {
    void read(std::int64_t offset_bytes, std::span<std::byte> out) override {
      give(offset_bytes, out);
    }
    void write(std::int64_t, std::span<const std::byte>) override {
      fail(ErrorKind::misuse, "it can only be saved");
    }

    std::function<void(std::int64_t, std::span<std::byte>)> give;
  };
  const auto piece = std::make_shared<Streamed>();
  piece->give = std::move(read);
  return {dtype, std::move(shape), piece};
}

}  // namespace shardkeep
