#pragma once

#include <string>

namespace shardkeep::hdf5 {

/// Local. HDF5 arranges at its start to end inside `MPI_Finalize`, so what must run before that has
/// to be arranged after this.
void start_library();

[[nodiscard]] std::string library_version();
/// Whether it has a lock that lets threads in one at a time.
[[nodiscard]] bool is_thread_safe();
/// Tells the library's code from that of its users.
[[nodiscard]] const void* address_in_library();

}  // namespace shardkeep::hdf5
