#include "layout/pieces.hpp"

#include <utility>

#include "layout/strided.hpp"

namespace shardkeep {
namespace {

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

std::shared_ptr<Piece> piece_of_region(std::shared_ptr<Piece> piece, const Shape& shape,
                                       std::int64_t first, const Region& region, DType dtype) {
  const auto size = element_bytes(dtype);
  if (const Range range = bounds(shape, region); range.size() == region.size()) {
    if (range.begin == first) return piece;
    return std::make_shared<ViewPiece>(std::move(piece), Strided({max_tensor_bytes}, {1}, 0, 1), 0,
                                       (range.begin - first) * size);
  }
  return std::make_shared<ViewPiece>(std::move(piece), Strided(shape, region.box, size),
                                     region.elements.begin * size, -first * size);
}

}  // namespace shardkeep
