#include "device/digests.hpp"

#include <array>

#include "base/buffer.hpp"
#include "base/hash.hpp"
#include "base/progress.hpp"
#include "device/piece.hpp"
#include "device/queue.hpp"

namespace shardkeep {
namespace {

using TwoFolds = std::array<Fold, 2>;

/// Calls `visit(piece, array, bytes, folds)`. The parts depend on nothing but a piece's size.
void for_each_folded_part(std::span<const SizedPiece> pieces, auto visit) {
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const DeviceArray* array = array_of(*pieces[i].piece);
    for (std::int64_t at = 0; at < pieces[i].bytes; at += DeviceQueue::gather_bytes) {
      const Range part{at, std::min(at + DeviceQueue::gather_bytes, pieces[i].bytes)};
      visit(i, array, part,
            TwoFolds{{{part.size(), Fold::Primes::first}, {part.size(), Fold::Primes::second}}});
    }
  }
}

std::int64_t room_of(const TwoFolds& folds) {
  return folds[0].room_bytes() + folds[1].room_bytes();
}

Pinned sums_from_devices(std::span<const SizedPiece> pieces) {
  Device* device = nullptr;
  std::int64_t bytes = 0;
  for_each_folded_part(pieces, [&](auto, const DeviceArray* array, Range, const TwoFolds& folds) {
    if (array == nullptr) return;
    device = array->device;
    bytes += room_of(folds);
  });
  if (device == nullptr) return {};
  Pinned sums(*device, bytes);
  auto rest = sums.memory();
  DeviceQueue queue(Lane::program);
  for_each_folded_part(pieces, [&](auto, const DeviceArray* array, Range part, const auto& folds) {
    if (array == nullptr) return;
    queue.fold({array, part}, folds, rest);
    rest = rest.subspan(room_of(folds));
  });
  queue.mark().wait();
  return sums;
}

}  // namespace

std::vector<std::uint64_t> folded_digests(std::span<const SizedPiece> pieces) {
  const Pinned sums = sums_from_devices(pieces);
  auto rest = sums.memory();
  std::vector<std::uint64_t> digests(pieces.size());
  Buffer bounce;
  for_each_folded_part(
      pieces, [&](auto i, const DeviceArray* array, Range part, const auto& folds) {
        std::span<std::byte> bytes;
        if (std::byte* live = pieces[i].piece->address()) {
          bytes = std::span(live + part.begin, part.size());
        } else if (array == nullptr) {
          bytes = bounce.get(part.size());
          pieces[i].piece->read(part.begin, bytes);
        }
        for (const Fold& fold : folds) {
          const auto digest =
              array == nullptr ? fold.digest_of_bytes(bytes) : fold.digest_of_sums(rest);
          digests[i] = digest_of(std::array{digests[i], digest});
          if (array != nullptr) rest = rest.subspan(fold.room_bytes());
        }
        ProgressListener::note();
      });
  return digests;
}

}  // namespace shardkeep
