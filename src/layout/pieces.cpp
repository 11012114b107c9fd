#include "layout/pieces.hpp"

#include <cstring>
#include <utility>

#include "base/error.hpp"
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

/// Byte `i` is at `places(skip + i) + shift` in another piece.
class ViewPiece final : public Piece {
 public:
  ViewPiece(std::shared_ptr<Piece> base, Strided places, std::int64_t skip, std::int64_t shift)
      : base_(std::move(base)), places_(std::move(places)), skip_(skip), shift_(shift) {}

  void read(std::int64_t offset, std::span<std::byte> out) override {
    visit(offset, out, [&](auto place, auto run) { base_->read(place, run); });
  }
  void write(std::int64_t offset, std::span<const std::byte> in) override {
    visit(offset, in, [&](auto place, auto run) { base_->write(place, run); });
  }
  std::byte* address() override {
    std::byte* base = places_.contiguous() ? base_->address() : nullptr;
    return base == nullptr ? nullptr : base + (places_.origin_bytes() + skip_ + shift_);
  }

 private:
  void visit(std::int64_t offset, auto bytes, auto action) const {
    places_.for_each_run({skip_ + offset, skip_ + offset + std::ssize(bytes)},
                         [&](auto place, auto done, auto size) {
                           action(place + shift_, bytes.subspan(done, size));
                         });
  }

  std::shared_ptr<Piece> base_;
  Strided places_;
  std::int64_t skip_;
  std::int64_t shift_;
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

std::shared_ptr<Piece> piece_from(std::shared_ptr<Piece> piece, std::int64_t offset_bytes) {
  if (offset_bytes == 0) return piece;
  return std::make_shared<ViewPiece>(std::move(piece), Strided({max_tensor_bytes}, {1}, 0, 1), 0,
                                     offset_bytes);
}

std::shared_ptr<Piece> piece_of_region(std::shared_ptr<Piece> piece, const Shape& shape,
                                       std::int64_t first, const Region& region, DType dtype) {
  const auto size = element_bytes(dtype);
  if (const Range range = bounds(shape, region); range.size() == region.size()) {
    return piece_from(std::move(piece), (range.begin - first) * size);
  }
  return std::make_shared<ViewPiece>(std::move(piece), Strided(shape, region.box, size),
                                     region.elements.begin * size, -first * size);
}

}  // namespace shardkeep
