#pragma once

#include <mutex>

#include "comm/comm.hpp"

namespace shardkeep::hdf5 {

/// Local. HDF5 arranges at its start to end inside `MPI_Finalize`, so what must run before that has
/// to be arranged after this.
void start_library();

[[nodiscard]] std::string library_version();

/// Collective. Lets one save of this process at a time into HDF5 and MPI-IO, neither of which is
/// thread-safe.
[[nodiscard]] std::unique_lock<std::mutex> pass_gate(Comm& comm);

}  // namespace shardkeep::hdf5
