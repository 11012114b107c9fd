// HDF5 has one lock for the whole process or none, and so has MPI-IO. A collective call that holds
// such a lock waits for ever if on another rank some other thread's call has it.
#pragma once

#include <mutex>

#include "comm/comm.hpp"

namespace shardkeep::hdf5 {

using GatePass = std::unique_lock<std::mutex>;

/// Collective. Lets one save of this process at a time into HDF5 and MPI-IO.
[[nodiscard]] GatePass pass_gate(Comm& comm);

/// What the rest of the process may call at any time, past the gate.
struct OtherUses {
  bool hdf5 = false;
  bool mpi_io = false;

  [[nodiscard]] bool any() const { return hdf5 || mpi_io; }
};

/// Local. It goes by what the loaded programs and libraries are linked to. mpi4py is linked to all
/// of MPI whatever its program does, so it does not count.
[[nodiscard]] OtherUses other_uses();

/// Local. For a thread that has loaded code, or is about to call what `coming` says. If that is the
/// first other use, it waits for a save that has passed the gate without knowing of it.
void make_way_for(OtherUses coming);

}  // namespace shardkeep::hdf5
