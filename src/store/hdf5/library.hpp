#pragma once

#include <string>

namespace shardkeep::hdf5 {

/// Local. HDF5 arranges at its start to end inside `MPI_Finalize`, so what must run before that has
/// to be arranged after this.
void start_library();

[[nodiscard]] std::string library_version();

}  // namespace shardkeep::hdf5
