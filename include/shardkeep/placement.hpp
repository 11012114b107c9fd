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
  struct Window {
    Shape shape{};
    std::int64_t begin = 0;
  };

  std::variant<Replicated, Split, Boxes, PerRank> kind{};
  std::optional<Window> window{};
};

/// The rank holds all of the tensor.
[[nodiscard]] Placement replicated();

/// The rank holds a slab along `axis`, in rank order. Sizes may differ or be zero.
[[nodiscard]] Placement split(int axis);
/// The same in the rank order of `comm`. Each such communicator holds the whole tensor.
[[nodiscard]] Placement split(int axis, MPI_Comm comm);

/// The rank holds any boxes of a tensor of `global_shape`, as in fused QKV weights or a 2-D mesh.
[[nodiscard]] Placement boxes(Shape global_shape, std::vector<LocalBox> held);

/// The local tensor is a run of elements, from number `begin` in row-major order, of a tensor that
/// has `shape` and would be placed `within`. This is how ZeRO shards.
[[nodiscard]] Placement flat(Shape shape, std::int64_t begin, Placement within = {});

/// Each rank has its own, which differs from the others'.
[[nodiscard]] Placement per_rank(PerRank options = {});

/// Placements by name. In a pattern `*` matches anything, and the first match counts. A name that
/// none matches is replicated. A pattern that matches no name on any rank is an error.
using Placements = std::vector<std::pair<std::string, Placement>>;

}  // namespace shardkeep
