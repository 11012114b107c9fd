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
unset SLURM_GPUS # Each srun, mpirun's too, would ask for all of them.
launcher_words=(srun --mpi="$srun_mpi" ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"})
[[ $launcher != mpirun ]] || launcher_words=(mpirun)
verdict=$("${launcher_words[@]}" shardkeep verify "$run")
code=$?
echo "$verdict"
# mpirun exits with 0 when it has lost a host. The verdict comes only when all ranks have read their share.
if ((code == 0)) && [[ $verdict != *' is whole ('* ]]; then
  echo "verify.sbatch: $launcher exited with 0 before the check had ended; submit it again" >&2
  code=1
fi
exit "$code"
