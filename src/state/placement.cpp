#include <shardkeep/placement.hpp>

#include "base/error.hpp"
#include "comm/comm.hpp"

namespace shardkeep {

Placement replicated() { return {}; }

Placement split(int axis) { return {Placement::Split{.axis = axis}}; }

Placement split(int axis, MPI_Comm comm) {
  if (!mpi_is_running() || comm == MPI_COMM_NULL) {
    fail(ErrorKind::misuse, "split needs a live communicator");
  }
  // The world rank of its first member names a communicator, with no message sent.
  Placement::Split slab{.axis = axis};
  MPI_Comm_rank(comm, &slab.position);
  MPI_Group members = MPI_GROUP_NULL;
  MPI_Group world = MPI_GROUP_NULL;
  MPI_Comm_group(comm, &members);
  MPI_Comm_group(MPI_COMM_WORLD, &world);
  const int first = 0;
  MPI_Group_translate_ranks(members, 1, &first, world, &slab.group);
  MPI_Group_free(&members);
  MPI_Group_free(&world);
  return {slab};
}

Placement boxes(Shape global_shape, std::vector<LocalBox> held) {
  return {Placement::Boxes{std::move(global_shape), std::move(held)}};
}

Placement rows_by_id(std::int64_t count, const std::vector<std::int64_t>& ids,
                     std::int64_t first_id) {
  return {Placement::RowsById{count, [&ids] { return std::span(ids); }, first_id}};
}

Placement dealt() { return {Placement::Dealt{}}; }

Placement with_gaps(Placement placement) {
  if (placement.window || (!std::holds_alternative<Placement::Boxes>(placement.kind) &&
                           !std::holds_alternative<Placement::RowsById>(placement.kind))) {
    fail(ErrorKind::misuse, "only boxes and rows by id can have gaps");
  }
  placement.has_gaps = true;
  return placement;
}

Placement flat(Shape shape, std::int64_t begin, Placement within) {
  if (within.window) {
    fail(ErrorKind::misuse, "a flat range cannot lie within another; add their starts instead");
  }
  within.window = {std::move(shape), begin};
  return within;
}

Placement per_rank(PerRank options) { return {std::move(options)}; }

}  // namespace shardkeep
