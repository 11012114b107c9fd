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
    const std::byte* base = base_->address();
    visit(offset, out, [&](auto place, auto run) {
      base != nullptr ? copy_run(run.data(), base + place, std::ssize(run))
                      : base_->read(place, run);
    });
  }
  void write(std::int64_t offset, std::span<const std::byte> in) override {
    std::byte* base = base_->address();
    visit(offset, in, [&](auto place, auto run) {
      base != nullptr ? copy_run(base + place, run.data(), std::ssize(run))
                      : base_->write(place, run);
    });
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

struct JoinedPiece final : Piece {
  void read(std::int64_t offset, std::span<std::byte> out) override {
    visit(offset, out, &Piece::read);
  }
  void write(std::int64_t offset, std::span<const std::byte> in) override {
    visit(offset, in, &Piece::write);
  }
  void visit(std::int64_t offset, auto bytes, auto call) const {
    for (auto i = std::ranges::upper_bound(starts, offset) - starts.begin() - 1; !bytes.empty();
         offset = starts[++i]) {
      const auto size = std::min(std::ssize(bytes), starts[i + 1] - offset);
      (*pieces[i].*call)(offset - starts[i], bytes.first(size));
      bytes = bytes.subspan(size);
    }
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
