/// @file
/// Placements say which part of a global tensor a rank's local tensor is. Those of a restore are
/// unrelated to those of the save. Any rank may omit any tensor, and several may hold the same
/// part. Nothing here is collective.
#pragma once

#include <mpi.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <shardkeep/json.hpp>
#include <shardkeep/tensor.hpp>

namespace shardkeep {

/// A box of the global tensor, and where it lies in the local one.
struct LocalBox {
  Shape offset{};        ///< Its corner in the global tensor.
  Shape shape{};         ///< By default, the shape of the local tensor.
  Shape local_offset{};  ///< Its corner in the local tensor; by default, the origin.
};

/// What a restore does with per-rank state when the ranks are not the ones that saved it.
enum class OnResize {
  refuse,  ///< Fail with a mismatch.
  keep,    ///< Survivors get their own, newcomers keep what they have, and the result lists both.
};

struct PerRank {
  /// Whose it is; by default, the rank's number. Ranks that give the same id share one value.
  std::string id{};
  OnResize on_resize = OnResize::refuse;
  /// For values, instead of `on_resize`: makes this rank's value from all the stored ones, by id.
  std::function<Json(const std::map<std::string, Json>&)> merge{};
};

/// Made by the functions below.
struct Placement {
  struct Replicated {};
  struct Split {
    int axis = 0;
    int group = -1;  ///< Tells communicators apart; -1 stands for all the ranks.
    int position = 0;
  };
  struct Boxes {
    Shape global_shape{};
    std::vector<LocalBox> boxes{};
  };
  struct RowsById {
    std::int64_t count = 0;
    std::function<std::span<const std::int64_t>()> ids{};
    std::int64_t first_id = 0;
  };
  struct Dealt {};
  struct Window {
    Shape shape{};
    std::int64_t begin = 0;
  };

  std::variant<Replicated, Split, Boxes, PerRank, RowsById, Dealt> kind{};
  std::optional<Window> window{};
  bool has_gaps = false;
};

/// The rank holds all of the tensor.
[[nodiscard]] Placement replicated();

/// The rank holds a slab along `axis`, in rank order. Sizes may differ or be zero.
[[nodiscard]] Placement split(int axis);
/// The same in the rank order of `comm`. Each such communicator holds the whole tensor.
[[nodiscard]] Placement split(int axis, MPI_Comm comm);

/// The rank holds any boxes of a tensor of `global_shape`, as in fused QKV weights or a 2-D mesh.
/// They may overlap, and what several ranks have is then a replica.
[[nodiscard]] Placement boxes(Shape global_shape, std::vector<LocalBox> held);

/// Row `i` of the local tensor is row `ids[i] - first_id` of a tensor of `count` rows. It refers to
/// `ids`, and reads them anew at each save and restore. Ranks that share an id must have equal
/// rows.
[[nodiscard]] Placement rows_by_id(std::int64_t count, const std::vector<std::int64_t>& ids,
                                   std::int64_t first_id = 0);
Placement rows_by_id(std::int64_t, std::vector<std::int64_t>&&, std::int64_t = 0) = delete;

/// The rank holds any number of rows, which are stored in rank order. A restore sizes a vector: on
/// as many ranks each gets its own rows back, and otherwise they are dealt evenly.
[[nodiscard]] Placement dealt();

/// Says of boxes, or of rows by id, that no rank may hold some parts. Those are stored as zeros.
[[nodiscard]] Placement with_gaps(Placement placement);

/// The local tensor is a run of elements, from number `begin` in row-major order, of a tensor that
/// has `shape` and would be placed `within`. This is how ZeRO shards.
[[nodiscard]] Placement flat(Shape shape, std::int64_t begin, Placement within = {});

/// Each rank has its own, which differs from the others'.
[[nodiscard]] Placement per_rank(PerRank options = {});

/// Placements by name. In a pattern `*` matches anything, and the first match counts. A name that
/// none matches is replicated. A pattern that matches no name on any rank is an error.
using Placements = std::vector<std::pair<std::string, Placement>>;

}  // namespace shardkeep
