// The tensors that a program makes of its own memory, or of a function.
#include <cstring>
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
      std::memcpy(&out[done], data_ + place, size);
    });
  }
  void write(std::int64_t offset, std::span<const std::byte> in) override {
    places_.for_each_run({offset, offset + std::ssize(in)}, [&](auto place, auto done, auto size) {
      std::memcpy(data_ + place, &in[done], size);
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
