#pragma once

#include "store/folder/file_sink.hpp"

namespace shardkeep {

/// Collective. Writes each round with collective calls, through the MPI-IO driver of HDF5.
[[nodiscard]] std::unique_ptr<BlockSink> collective_sink(Comm& comm, const Draft& draft);

}  // namespace shardkeep
