#include "layout/pieces.hpp"

#include <utility>

namespace shardkeep {
namespace {

/// Byte `i` is at `places(skip + i) + shift` in another piece.
class ViewPiece final : public Piece {
 public:
  ViewPiece(std::shared_ptr<Piece> base, Strided places, std::int64_t skip, std::int64_t shift)
      : base_(std::move(base)), places_(std::move(places)), skip_(skip), shift_(shift) {}

  void read(std::int64_t offset, std::span<std::byte> out) override { transfer(offset, out); }
  void write(std::int64_t offset, std::span<const std::byte> in) override { transfer(offset, in); }
  std::byte* address() override {
    std::byte* base = places_.contiguous() ? base_->address() : nullptr;
    return base == nullptr ? nullptr : base + (places_.origin_bytes() + skip_ + shift_);
  }

 private:
  template <class Byte>
  void transfer(std::int64_t offset, std::span<Byte> bytes) const {
    std::byte* memory = base_->address();
    places_.for_each_run({skip_ + offset, skip_ + offset + std::ssize(bytes)},
                         [&](auto place, auto done, auto size) {
                           transfer_run(*base_, memory, place + shift_, bytes.subspan(done, size));
                         });
  }

  std::shared_ptr<Piece> base_;
  Strided places_;
  std::int64_t skip_;
  std::int64_t shift_;
};

struct JoinedPiece final : Piece {
  void read(std::int64_t offset, std::span<std::byte> out) override {
    for_each_part(starts, offset, out, [&](int i, auto at, auto run) { pieces[i]->read(at, run); });
  }
  void write(std::int64_t offset, std::span<const std::byte> in) override {
    for_each_part(starts, offset, in, [&](int i, auto at, auto run) { pieces[i]->write(at, run); });
  }

  std::vector<std::shared_ptr<Piece>> pieces;
  std::vector<std::int64_t> starts;
};

struct GapPiece final : Piece {
  void read(std::int64_t, std::span<std::byte> out) override {
    std::ranges::fill(out, std::byte{0});
  }
  void write(std::int64_t, std::span<const std::byte>) override {}
};

}  // namespace

std::shared_ptr<Piece> joined_pieces(std::vector<std::shared_ptr<Piece>> pieces,
                                     std::vector<std::int64_t> starts) {
  const auto joined = std::make_shared<JoinedPiece>();
  joined->pieces = std::move(pieces);
  joined->starts = std::move(starts);
  return joined;
}

std::shared_ptr<Piece> piece_of_gap() { return std::make_shared<GapPiece>(); }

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
