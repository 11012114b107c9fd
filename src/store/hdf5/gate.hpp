#pragma once

#include <mutex>

#include "comm/comm.hpp"

namespace shardkeep::hdf5 {

/// Collective. Lets one save of this process at a time into HDF5 and MPI-IO, neither of which is
/// thread-safe.
[[nodiscard]] std::unique_lock<std::mutex> pass_gate(Comm& comm);

}  // namespace shardkeep::hdf5
