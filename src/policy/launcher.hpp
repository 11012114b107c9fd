#pragma once

namespace shardkeep {

/// Ends this process if the mpirun or Slurm step that started it has died. Ranks can outlive that,
/// and would then write on beside the job that takes their place. It does nothing in a process that
/// no launcher started.
void stop_if_orphaned();

}  // namespace shardkeep
