#include "state/aliases.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/hash.hpp"

namespace shardkeep {
namespace {

Footprint footprint_of(const LocalTensor& local) {
  if (local.footprint) {
    Footprint footprint = *local.footprint;
    for (std::size_t axis = 0; axis < local.shape.size(); ++axis) {
      if (local.shape[axis] == 1) footprint.strides.at(axis) = 0;
    }
    return footprint;
  }
  const void* place = local.bytes->address();
  if (place == nullptr) place = local.bytes.get();
  return {.address = reinterpret_cast<std::intptr_t>(place)};
}

/// Tells apart different parts of one local tensor, such as Q, K and V of a fused weight.
std::vector<Shape> local_geometry(const LocalTensor& local, const Placement& placement) {
  std::vector<Shape> geometry{local.shape};
  if (const auto* boxes = std::get_if<Placement::Boxes>(&placement.kind)) {
    for (const LocalBox& box : boxes->boxes)
      geometry.insert(geometry.end(), {box.offset, box.shape, box.local_offset});
  }
  return geometry;
}

}  // namespace

std::string SameTensors::add(const TensorKey& key, LocalTensor local, const Placement& placement,
                             const TensorInfo* stored) {
  Firsts& first = firsts_[{footprint_of(local), local.dtype, local_geometry(local, placement)}];
  alive_.push_back(std::move(local.bytes));
  if (stored != nullptr) {
    const auto found = std::ranges::find(first.stored, stored->shape, &TensorInfo::shape);
    const TensorInfo* other =
        found != first.stored.end() ? *found : first.stored.emplace_back(stored);
    if (other->key.component != key.component && other->digest != stored->digest) {
      fail(ErrorKind::mismatch,
           "{} shares its memory with {}, and they were saved with different contents; nothing was "
           "loaded",
           key.text(), other->key.text());
    }
  }
  if (first.key.component == key.component) return first.key.name;
  first.key = key;
  return {};
}

/// Remembers what each write has left, which after a cast is not what was written.
class OverlapGuard::Witness final : public Piece {
 public:
  explicit Witness(std::shared_ptr<Piece> piece) : piece_(std::move(piece)) {}

  void read(std::int64_t offset, std::span<std::byte> out) override { piece_->read(offset, out); }
  void write(std::int64_t offset, std::span<const std::byte> in) override {
    piece_->write(offset, in);
    const Range range{offset, offset + std::ssize(in)};
    written_.emplace_back(range, hash_of(range));
  }

  [[nodiscard]] bool is_intact() {
    return std::ranges::all_of(written_,
                               [&](const auto& one) { return hash_of(one.first) == one.second; });
  }

 private:
  std::uint64_t hash_of(Range range) {
    if (const std::byte* live = piece_->address())
      return checksum(std::span(live + range.begin, range.size()));
    std::vector<std::byte> copy(range.size());
    piece_->read(range.begin, copy);
    return checksum(copy);
  }

  std::shared_ptr<Piece> piece_;
  std::vector<std::pair<Range, std::uint64_t>> written_;
};

OverlapGuard::OverlapGuard(std::vector<Declared>& tensors,
                           const std::function<bool(const TensorKey&)>& is_loaded) {
  std::vector<Declared*> by_address;
  for (Declared& tensor : tensors) {
    if (!tensor.span.bytes.empty() && is_loaded(tensor.claim.facts.key))
      by_address.push_back(&tensor);
  }
  std::ranges::sort(by_address, {}, &Declared::span);
  std::map<Declared*, const Declared*> partners;
  Declared* farthest = nullptr;
  for (Declared* tensor : by_address) {
    const auto [space, bytes] = tensor->span;
    const bool overlaps = farthest != nullptr && farthest->span.space == space &&
                          bytes.begin < farthest->span.bytes.end;
    if (overlaps) partners.insert({{tensor, farthest}, {farthest, tensor}});
    if (!overlaps || bytes.end > farthest->span.bytes.end) farthest = tensor;
  }
  for (const auto [tensor, other] : partners) {
    for (auto& piece : tensor->pieces) {
      watched_.push_back(
          {tensor->claim.facts.key, other->claim.facts.key, std::make_shared<Witness>(piece)});
      piece = watched_.back().piece;
    }
  }
}

void OverlapGuard::check() const {
  for (const auto& [key, other, piece] : watched_) {
    if (piece->is_intact()) continue;
    fail(ErrorKind::mismatch,
         "{} shares memory with {}, and they were saved with different contents", key.text(),
         other.text());
  }
}

}  // namespace shardkeep
