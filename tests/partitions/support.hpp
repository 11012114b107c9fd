#pragma once

#include <algorithm>
#include <numeric>

#include "support/job.hpp"

namespace test {

inline std::span<std::int32_t> numbers_of(const sk::LocalTensor& tensor) {
  const auto count =
      std::reduce(tensor.shape.begin(), tensor.shape.end(), std::int64_t{1}, std::multiplies());
  return {reinterpret_cast<std::int32_t*>(tensor.bytes->address()),
          static_cast<std::size_t>(count)};
}

/// Its embeddings have 7 numbers a row, and its state one.
inline sk::EntityType entity_type(std::string name, std::vector<std::int64_t> rows,
                                  std::int64_t opaque_bytes = 0) {
  return {std::move(name), 7, sk::DType::int32, std::move(rows), {{"sum", sk::DType::int32}},
          opaque_bytes};
}

/// Each number follows from the stamp and its place in the whole table.
inline sk::Partition stamped(const sk::PartitionStore& store, const sk::EntityType& type, int part,
                             int stamp) {
  sk::Partition partition = store.allocate(type.name, part);
  const auto first = static_cast<int>(std::reduce(type.rows.begin(), type.rows.begin() + part));
  const auto embeddings = numbers_of(partition.embeddings);
  std::iota(embeddings.begin(), embeddings.end(), stamp * 100'000 + first * 7);
  const auto sums = numbers_of(partition.state.at("sum"));
  std::iota(sums.begin(), sums.end(), -stamp * 100'000 + first);
  if (stamp % 3 == 0 || sums.empty()) partition.state.clear();
  partition.opaque.assign(stamp * 37 % (type.max_opaque_bytes + 1), static_cast<std::byte>(stamp));
  return partition;
}

inline bool same(const sk::Partition& one, const sk::Partition& other) {
  return std::ranges::equal(numbers_of(one.embeddings), numbers_of(other.embeddings)) &&
         one.opaque == other.opaque && one.state.size() == other.state.size() &&
         (one.state.empty() ||
          std::ranges::equal(numbers_of(one.state.at("sum")), numbers_of(other.state.at("sum"))));
}

/// A job that has only a store.
struct StoreJob {
  StoreJob(const fs::path& run, std::vector<sk::EntityType> given, sk::StoreOptions options = {},
           MPI_Comm ranks = MPI_COMM_WORLD, sk::Options saving = small_options())
      : comm(ranks),
        types(std::move(given)),
        ckpt(comm, run, std::move(saving)),
        store(comm, types, (options.folder = run, options)) {
    state.add("entities", store);
  }

  /// One rank writes it, and the others wait.
  void write(int type, int part, int stamp) {
    MPI_Barrier(comm);
    if (part % size_of(comm) == rank_in(comm))
      store.write(types[type].name, part, stamped(store, types[type], part, stamp));
    MPI_Barrier(comm);
  }

  /// The stamp 0 stands for nothing.
  [[nodiscard]] bool holds(int type, int part, int stamp) {
    const auto found = store.maybe_read(types[type].name, part);
    return found ? stamp != 0 && same(*found, stamped(store, types[type], part, stamp))
                 : stamp == 0;
  }

  MPI_Comm comm;
  std::vector<sk::EntityType> types;
  sk::Checkpointer ckpt;
  sk::PartitionStore store;
  sk::State state;
};

}  // namespace test
