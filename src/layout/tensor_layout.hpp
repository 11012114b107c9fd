// From what each rank claims of a tensor to one description of it that all ranks share.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <shardkeep/version.hpp>

#include "layout/row_order.hpp"
#include "layout/tiling.hpp"

namespace shardkeep {

enum class Direction { save, restore };

[[nodiscard]] inline TensorKey without_holder(const TensorKey& key) {
  return {key.component, key.name};
}

/// What every holder of a tensor says about it.
struct TensorFacts {
  TensorKey key;
  DType dtype = DType::float32;
  Shape shape;
  std::string own_name;
  std::string tied_to;          ///< A tensor of the same component that has the very same memory.
  bool tied_everywhere = true;  ///< Whether every holder has it tied so.
  bool buffer = false;
  bool is_json = false;
  bool may_differ = false;  ///< As in its `Slot`.
  bool unwatched = false;   ///< Overlapped capture could not tell if it changed.
  bool on_device = false;   ///< For some holder.
  bool has_gaps = false;    ///< What no rank holds is stored as zeros.
  // Once the ranks have agreed, these are as in `TensorInfo`.
  std::vector<int> ranks{};
  std::uint64_t holding = 0;

  [[nodiscard]] std::int64_t bytes() const { return volume(shape) * element_bytes(dtype); }
  [[nodiscard]] std::int64_t row_bytes() const {
    return volume({shape.begin() + 1, shape.end()}) * element_bytes(dtype);
  }
  /// Whether an overlapped capture has to copy it at the call.
  [[nodiscard]] bool is_urgent() const { return buffer || unwatched || is_json; }
  static auto fields(auto& self) {
    return std::tie(self.key, self.dtype, self.shape, self.own_name, self.tied_to,
                    self.tied_everywhere, self.buffer, self.is_json, self.may_differ,
                    self.unwatched, self.on_device, self.has_gaps, self.ranks, self.holding);
  }
};

/// What one rank says about a tensor.
struct Claim {
  static constexpr int unsplit = -1;

  /// For a split, the shape is that of the rank's slab, and a region is a range of that slab.
  TensorFacts facts;
  std::vector<Region> regions;  ///< None is empty.
  int rank = 0;
  int split_axis = unsplit;
  int group = 0;       ///< The ranks of one group hold the whole tensor between them,
  int position = 0;    ///< in this order.
  int precedence = 0;  ///< As in its `Slot`.
  bool is_dealt = false;
  /// For rows by id. The one region is then that of the local tensor, and the order is not sent.
  std::optional<std::uint64_t> ids_digest{};
  std::shared_ptr<const RowOrder> own_rows{};

  static auto fields(auto& self) {
    return std::tie(self.facts, self.regions, self.rank, self.split_axis, self.group, self.position,
                    self.precedence, self.is_dealt, self.ids_digest);
  }
};

struct TileId {
  int tiling = 0;
  int index = 0;

  auto operator<=>(const TileId&) const = default;
};

struct TensorLayout {
  enum class Kind : std::uint8_t {
    as_claimed,
    cells,  ///< The claims' boxes have been cut where they overlap, and round their gaps.
    by_id,  ///< One tile stands for the rows of each holder, which only that holder knows.
  };

  TensorFacts facts;
  std::vector<Tiling> tilings;
  Kind kind = Kind::as_claimed;
  std::vector<std::int64_t> dealt_rows{};  ///< By rank, for an array whose length changes.
  std::uint64_t ids_digest = 0;            ///< Of all holders.
  std::shared_ptr<const RowOrder> own_rows{};

  [[nodiscard]] bool is_by_id() const { return kind == Kind::by_id; }
  [[nodiscard]] Region region(TileId tile) const { return tilings[tile.tiling].tile(tile.index); }
  /// In rising order.
  [[nodiscard]] std::vector<TileId> tiles_of(int rank) const;
  static auto fields(auto& self) {
    return std::tie(self.facts, self.tilings, self.kind, self.dealt_rows, self.ids_digest);
  }
};

/// In a word or two, for people. docs/command.md lists the words.
[[nodiscard]] std::string layout_text(const TensorLayout& layout, int ranks);

/// Merges the claims on one tensor, which are in rank order. Claims that disagree are `misuse`,
/// and for a save so are gaps that are not declared, and partial overlaps of other things than
/// boxes.
[[nodiscard]] TensorLayout merge_claims(std::vector<Claim> claims, Direction direction);

}  // namespace shardkeep
