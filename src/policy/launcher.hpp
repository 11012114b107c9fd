#pragma once

#include <mpi.h>

namespace shardkeep {

/// `misuse` if the launcher has started several processes and MPI has not connected them, so that
/// each takes itself for the whole job. A program that asks for `MPI_COMM_SELF` wants that. Not
/// collective.
void require_connected(MPI_Comm comm);

/// Ends this process if the mpirun or Slurm step that started it has died. Ranks can outlive that,
/// and would then write on beside the job that takes their place. It does nothing in a process that
/// no launcher started.
void stop_if_orphaned();

}  // namespace shardkeep
