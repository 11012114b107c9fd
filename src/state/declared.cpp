#include "state/declared.hpp"

#include "base/error.hpp"
#include "device/piece.hpp"
#include "layout/pieces.hpp"
#include "state/fitting.hpp"

namespace shardkeep {
namespace {

void require_shape(const Shape& shape, DType dtype) {
  if (const auto problem = shape_problem(shape, dtype)) fail(ErrorKind::misuse, "{}", *problem);
}

MemorySpan span_of(const LocalTensor& local) {
  if (!local.footprint || volume(local.shape) == 0) return {};
  const Footprint& footprint = *local.footprint;
  MemorySpan span{footprint.space,
                  {footprint.address, footprint.address + footprint.element_bytes}};
  for (std::size_t axis = 0; axis < local.shape.size(); ++axis) {
    const auto reach =
        (local.shape[axis] - 1) * footprint.strides.at(axis) * footprint.element_bytes;
    (reach < 0 ? span.bytes.begin : span.bytes.end) += reach;
  }
  return span;
}

void declare_by_id(Declared& declared, const LocalTensor& local, const Placement::RowsById& rows) {
  Claim& claim = declared.claim;
  const auto ids = rows.ids ? rows.ids() : std::span<const std::int64_t>();
  if (local.shape[0] != std::ssize(ids))
    fail(ErrorKind::misuse, "it has {} rows and {} ids", local.shape[0], ids.size());
  claim.facts.shape[0] = rows.count;
  require_shape(claim.facts.shape, local.dtype);
  if (rows.first_id < -max_tensor_bytes || rows.first_id > max_tensor_bytes)
    fail(ErrorKind::misuse, "the first id is beyond the limit of 2^56");
  claim.own_rows = RowOrder::of(ids, {rows.first_id, rows.first_id + rows.count});
  claim.ids_digest = claim.own_rows->digest();
  if (claim.facts.bytes() == 0) return;
  claim.regions = {all_of(whole_box(local.shape))};
  declared.pieces = {ids.empty()
                         ? piece_of_gap()
                         : piece_in_order(local.bytes, claim.own_rows, claim.facts.row_bytes(),
                                          declared.span.space != 0)};
  claim.facts.unwatched |= claim.facts.on_device && array_of(*declared.pieces[0]) == nullptr;
}

/// Every rank gets each box of each rank, at about a kilobyte a box. Rows by id stay where they
/// are.
void prefer_rows_by_id(Declared& declared) {
  constexpr std::size_t many_boxes = 4096;
  constexpr std::int64_t few_rows = 4;
  const Claim& claim = declared.claim;
  if (claim.regions.size() < many_boxes || claim.facts.on_device) return;
  std::vector<Range> all;
  for (const Region& region : claim.regions) {
    const auto rows = whole_rows(claim.facts.shape, region);
    if (!rows || rows->size() > few_rows) return;
    all.push_back(*rows);
  }
  std::ranges::sort(all);
  const auto overlap = [](Range one, Range next) { return next.begin < one.end; };
  if (std::ranges::adjacent_find(all, overlap) == all.end()) make_rows_by_id(declared);
}

}  // namespace

Declared declare(TensorKey key, const LocalTensor& local, const Placement& placement, int rank) {
  require_shape(local.shape, local.dtype);
  if (!local.bytes && volume(local.shape) > 0) fail(ErrorKind::misuse, "it has no bytes");

  // The placement describes a tensor of `shape`, of which this rank has the elements `held`.
  const Shape& shape = placement.window ? placement.window->shape : local.shape;
  require_shape(shape, local.dtype);
  const auto begin = placement.window ? placement.window->begin : 0;
  if (begin < 0 || begin > volume(shape) - volume(local.shape)) {
    fail(ErrorKind::misuse, "{} elements from number {} on do not fit in the shape {}",
         volume(local.shape), begin, shape_text(shape));
  }
  const Range held{begin, begin + volume(local.shape)};

  Declared declared;
  Claim& claim = declared.claim;
  claim.rank = rank;
  claim.facts.key = std::move(key);
  claim.facts.dtype = local.dtype;
  claim.facts.shape = shape;
  declared.span = span_of(local);
  // A write between its elements would look like one to them.
  const bool has_gaps = local.footprint && declared.span.space == 0 &&
                        declared.span.bytes.size() > held.size() * local.footprint->element_bytes;
  // No watch sees what a device writes to the host.
  claim.facts.unwatched = local.unwatched || has_gaps || local.pinned_for != nullptr;
  claim.facts.on_device = local.bytes && device_of(*local.bytes) != nullptr;
  claim.facts.has_gaps = placement.has_gaps;
  const auto add = [&](const Box& inside, Shape corner) {
    if (volume(inside.shape) == 0) return;
    const Region part{inside, local_range(shape, all_of(inside), held)};
    if (part.elements.empty()) return;
    claim.regions.push_back({{std::move(corner), inside.shape}, part.elements});
    const auto& piece = declared.pieces.emplace_back(region_of(local, shape, begin, part));
    // Only what a device can copy and fold by itself is checked there.
    claim.facts.unwatched |= claim.facts.on_device && array_of(*piece) == nullptr;
  };

  if (const auto* boxes = std::get_if<Placement::Boxes>(&placement.kind)) {
    require_shape(boxes->global_shape, local.dtype);
    claim.facts.shape = boxes->global_shape;
    claim.regions.reserve(boxes->boxes.size());
    for (const LocalBox& box : boxes->boxes) {
      const Box inside{box.local_offset.empty() ? Shape(shape.size()) : box.local_offset,
                       box.shape.empty() ? shape : box.shape};
      if (!fits(inside, shape) || !fits({box.offset, inside.shape}, boxes->global_shape)) {
        fail(ErrorKind::misuse,
             "the box {} must fit at {} in the local {} and at {} in the global {}",
             shape_text(inside.shape), shape_text(inside.offset), shape_text(shape),
             shape_text(box.offset), shape_text(boxes->global_shape));
      }
      add(inside, box.offset);
    }
    prefer_rows_by_id(declared);
    return declared;
  }
  const auto* by_id = std::get_if<Placement::RowsById>(&placement.kind);
  claim.is_dealt = std::holds_alternative<Placement::Dealt>(placement.kind);
  if ((by_id != nullptr || claim.is_dealt) && (shape.empty() || placement.window))
    fail(ErrorKind::misuse, "a scalar or a flat range has no rows to place");
  if (by_id != nullptr) {
    declare_by_id(declared, local, *by_id);
    return declared;
  }
  static constexpr Placement::Split by_rows;
  if (const auto* slab =
          claim.is_dealt ? &by_rows : std::get_if<Placement::Split>(&placement.kind)) {
    const auto dimensions = static_cast<int>(shape.size());
    if (slab->axis < -dimensions || slab->axis >= dimensions) {
      fail(ErrorKind::misuse, "the shape {} has no axis {} to split", shape_text(shape),
           slab->axis);
    }
    claim.split_axis = (slab->axis + dimensions) % dimensions;
    claim.group = slab->group;
    claim.position = slab->group == Placement::Split{}.group ? rank : slab->position;
  }
  add(whole_box(shape), Shape(shape.size()));
  return declared;
}

}  // namespace shardkeep
