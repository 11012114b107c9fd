// Tensors whose every byte follows from the name and the global index, so that a misplaced element
// shows. The geometry here is written out naively, and shares no code with the library's.
#pragma once

#include <mpi.h>

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include <shardkeep/shardkeep.hpp>

namespace test {

namespace sk = shardkeep;

enum class Layout {
  replicated,
  rows,
  columns,
  uneven,
  mesh,
  fused,
  flat,
  flat_rows,
  one_rank,
  nodes,      ///< A mesh whose neighbours share their faces.
  by_id,      ///< Rows that are dealt by a hash, and held in no order.
  shared_ids  ///< The same, with some rows on two ranks.
};

/// The one that some ranks skip is last, so that tests can name tensors by their number.
inline const std::vector<Layout> all_layouts{
    Layout::replicated, Layout::rows,  Layout::columns,    Layout::uneven,
    Layout::mesh,       Layout::fused, Layout::flat,       Layout::flat_rows,
    Layout::nodes,      Layout::by_id, Layout::shared_ids, Layout::one_rank};

/// One rank's part of a tensor.
struct Part {
  std::string name;
  sk::DType dtype = sk::DType::float32;
  sk::Shape shape;
  sk::Placement placement;
  std::vector<std::int64_t> indices;  ///< The global index of each local element.
  std::vector<std::byte> bytes;
};

class Sample {
 public:
  explicit Sample(MPI_Comm comm) : comm_(comm) {}

  /// Adds this rank's part of a tensor, filled with zeros. A layout that does not suit the number
  /// of dimensions falls back to a simpler one.
  Sample& add(const std::string& name, const sk::Shape& shape, Layout layout,
              sk::DType dtype = sk::DType::float32);
  /// Tensors of many shapes and dtypes.
  Sample& add_assorted(Layout layout);

  /// Different generations have different bytes.
  Sample& fill(int generation);
  [[nodiscard]] bool holds(int generation) const;

  [[nodiscard]] sk::Component component();
  /// A state with this as its `model`.
  [[nodiscard]] sk::State state();

  std::deque<Part> parts;
  /// Otherwise floats have any bits, and retention may take a generation for one that has diverged.
  bool is_finite = false;

 private:
  MPI_Comm comm_;
};

[[nodiscard]] int rank_in(MPI_Comm comm = MPI_COMM_WORLD);
[[nodiscard]] int size_of(MPI_Comm comm = MPI_COMM_WORLD);

/// Small blocks and a small budget, so that small tensors take many blocks and rounds.
[[nodiscard]] sk::Options small_options();
[[nodiscard]] sk::ReaderOptions small_reader();

}  // namespace test
