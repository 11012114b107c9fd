#include "layout/row_order.hpp"

#include <array>
#include <bit>
#include <map>
#include <numeric>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "layout/pieces.hpp"

namespace shardkeep {
namespace {

/// Particles change ranks between any two saves, and a comparison sort would take most of the save.
/// This one deals the keys by their highest digit, and then sorts each pile while it is in the
/// cache.
void sort_keys(std::int64_t count, auto key_at, Range bits, std::vector<std::uint64_t>& sorted) {
  constexpr int digit_bits = 8;
  using Starts = std::array<std::int64_t, (1 << digit_bits) + 1>;
  const auto deal = [](std::int64_t size, auto key, std::int64_t shift, std::uint64_t* to) {
    const auto digit = [&](std::uint64_t one) { return one >> shift & ((1 << digit_bits) - 1); };
    Starts starts{};
    for (std::int64_t i = 0; i < size; ++i) ++starts[digit(key(i)) + 1];
    std::inclusive_scan(starts.begin(), starts.end(), starts.begin());
    Starts next = starts;
    for (std::int64_t i = 0; i < size; ++i) to[next[digit(key(i))]++] = key(i);
    return starts;
  };
  const auto highest = std::max(bits.begin, bits.end - digit_bits);
  const Starts piles = deal(count, key_at, highest, sorted.data());
  std::vector<std::uint64_t> copy;
  for (std::size_t pile = 0; pile + 1 < piles.size(); ++pile) {
    std::uint64_t* keys = sorted.data() + piles[pile];
    const auto size = piles[pile + 1] - piles[pile];
    for (auto shift = bits.begin; shift < highest && size > 1; shift += digit_bits) {
      copy.assign(keys, keys + size);
      deal(size, [from = copy.data()](std::int64_t i) { return from[i]; }, shift, keys);
    }
  }
}

class OrderedPiece final : public Piece {
 public:
  OrderedPiece(std::shared_ptr<Piece> base, std::shared_ptr<const RowOrder> order,
               std::int64_t row_bytes, bool at_once)
      : base_(std::move(base)),
        order_(std::move(order)),
        row_bytes_(row_bytes),
        at_once_(at_once),
        unwritten_bytes_(order_->size() * row_bytes) {}

  void read(std::int64_t offset, std::span<std::byte> out) override { transfer(offset, out); }
  void write(std::int64_t offset, std::span<const std::byte> in) override {
    if (at_once_) copy_.resize(order_->size() * row_bytes_);
    transfer(offset, in);
    unwritten_bytes_ -= std::ssize(in);
    if (!at_once_ || unwritten_bytes_ > 0) return;
    base_->write(0, copy_);
    copy_ = std::vector<std::byte>();
  }

 private:
  std::byte* memory() {
    if (!at_once_) return base_->address();
    if (copy_.empty()) {
      copy_.resize(order_->size() * row_bytes_);
      base_->read(0, copy_);
    }
    return copy_.data();
  }

  template <class Byte>
  void transfer(std::int64_t offset, std::span<Byte> bytes) {
    // With a size that is known, the copy of a small row is one instruction.
    if (row_bytes_ == 4) return transfer(offset, bytes, std::integral_constant<std::int64_t, 4>());
    if (row_bytes_ == 8) return transfer(offset, bytes, std::integral_constant<std::int64_t, 8>());
    transfer(offset, bytes, row_bytes_);
  }

  template <class Byte, class Size>
  void transfer(std::int64_t offset, std::span<Byte> bytes, Size row_bytes) {
    constexpr std::int64_t rows_ahead = 32;  // Each row is a miss of the cache.
    std::byte* const rows = memory();
    Piece& base = *base_;
    const auto local_row = order_->local_rows();
    const auto last = order_->size() - 1;
    auto place = offset / row_bytes;
    if (const auto skip = offset % row_bytes; skip > 0) {
      const auto size = std::min(row_bytes - skip, std::ssize(bytes));
      transfer_run(base, rows, local_row(place++) * row_bytes + skip, bytes.first(size));
      bytes = bytes.subspan(size);
    }
    for (; std::ssize(bytes) >= row_bytes; bytes = bytes.subspan(row_bytes)) {
      if (rows != nullptr) {
        const std::byte* ahead = rows + local_row(std::min(place + rows_ahead, last)) * row_bytes;
        __builtin_prefetch(ahead);
        if (row_bytes > 8) __builtin_prefetch(ahead + row_bytes - 1);
      }
      transfer_run(base, rows, local_row(place++) * row_bytes, bytes.first(row_bytes));
    }
    if (!bytes.empty()) transfer_run(base, rows, local_row(place) * row_bytes, bytes);
  }

  std::shared_ptr<Piece> base_;
  std::shared_ptr<const RowOrder> order_;
  std::int64_t row_bytes_;
  bool at_once_;
  std::int64_t unwritten_bytes_;  // A restore writes each byte once.
  std::vector<std::byte> copy_;
};

}  // namespace

std::shared_ptr<const RowOrder> RowOrder::of(std::span<const std::int64_t> ids, Range allowed) {
  const std::uint64_t digest =
      digest_of(std::array{checksum(std::as_bytes(ids)), static_cast<std::uint64_t>(allowed.begin),
                           static_cast<std::uint64_t>(allowed.end)});
  thread_local std::map<std::uint64_t, std::weak_ptr<const RowOrder>> known;
  if (auto order = known[digest].lock()) return order;
  std::erase_if(known, [](const auto& one) { return one.second.expired(); });
  std::shared_ptr<const RowOrder> order(new RowOrder(ids, allowed, digest));
  known[digest] = order;
  return order;
}

RowOrder::RowOrder(std::span<const std::int64_t> ids, Range allowed, std::uint64_t digest)
    : local_bits_(std::bit_width(ids.size())),
      is_as_held_(std::ranges::is_sorted(ids)),
      digest_(digest) {
  const int id_bits = std::bit_width(static_cast<std::uint64_t>(allowed.size()));
  if (id_bits + local_bits_ > 64) {
    fail(ErrorKind::misuse, "the product of {} rows and this rank's {} is above the limit of 2^62",
         allowed.size(), ids.size());
  }
  for (const auto id : ids) {
    if (id < allowed.begin || id >= allowed.end)
      fail(ErrorKind::misuse, "the id {} is not from {} to {}", id, allowed.begin, allowed.end - 1);
  }
  keys_.resize(ids.size());
  const auto key_at = [ids, allowed, bits = local_bits_](std::int64_t row) {
    return static_cast<std::uint64_t>(ids[row] - allowed.begin) << bits | row;
  };
  if (is_as_held_) {
    for (std::int64_t row = 0; row < size(); ++row) keys_[row] = key_at(row);
  } else {
    sort_keys(size(), key_at, {local_bits_, local_bits_ + id_bits}, keys_);
  }
  for (std::int64_t place = 1; place < size(); ++place) {
    if (global_row(place) == global_row(place - 1))
      fail(ErrorKind::misuse, "this rank has the id {} twice", ids[local_rows()(place)]);
  }
}

Range RowOrder::local_bytes(Range global, std::int64_t row_bytes) const {
  const auto before = [&](std::int64_t byte) {
    const auto row = byte / row_bytes;
    const auto place =
        std::ranges::lower_bound(keys_, static_cast<std::uint64_t>(row) << local_bits_) -
        keys_.begin();
    return place * row_bytes + (place < size() && global_row(place) == row ? byte % row_bytes : 0);
  };
  return {before(global.begin), before(global.end)};
}

std::shared_ptr<Piece> piece_in_order(std::shared_ptr<Piece> piece,
                                      std::shared_ptr<const RowOrder> order, std::int64_t row_bytes,
                                      bool at_once) {
  if (order->is_as_held()) return piece;
  return std::make_shared<OrderedPiece>(std::move(piece), std::move(order), row_bytes, at_once);
}

}  // namespace shardkeep
