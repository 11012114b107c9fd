#!/usr/bin/env bash
# Checks every byte of a run's current version once its training job has ended for good. The job
# fails if the version is damaged, or there is none.
#
#   sbatch --dependency=afterany:JOB verify.sbatch RUN

# ---- Site settings. Options of sbatch and variables in the environment override them. ----
#SBATCH --job-name=verify
#SBATCH --time=00:30:00
#SBATCH --open-mode=append
launcher=${SHARDKEEP_LAUNCHER:-srun} # srun or mpirun
srun_mpi=${SHARDKEEP_SRUN_MPI:-pmix} # one that `srun --mpi=list` shows and your MPI speaks
# module load openmpi hdf5
# ---- End of the site settings. ----

run=${1:?usage: sbatch --dependency=afterany:JOB verify.sbatch RUN}
[[ $launcher != mpirun ]] || exec mpirun shardkeep verify "$run"
exec srun --mpi="$srun_mpi" shardkeep verify "$run"
