#pragma once

namespace shardkeep {

/// Where Open MPI keeps a whole number among its settings, such as `fs_ufs_lock_algorithm`. Null
/// under another MPI, or if that component is not loaded. MPI's own interface for tools refuses to
/// change most of them, and the environment would change them for the whole program.
[[nodiscard]] int* open_mpi_setting(const char* name);

}  // namespace shardkeep
