#!/usr/bin/env bash
# Like train.sbatch, which must lie beside it. When a rank or a node dies the job keeps its allocation,
# and starts the program again at once on the nodes that are left, where its local saves are.
# Spare nodes take the place of dead ones.
#
#   sbatch --nodes=N --ntasks-per-node=M no-kill.sbatch RUN PROGRAM [ARGUMENT...]

# ---- Site settings. Those of train.sbatch apply too, except its #SBATCH lines. ----
#SBATCH --job-name=no-kill
#SBATCH --no-kill
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
# After so many in a row that commit nothing new, or with fewer nodes than this, the job is requeued.
export SHARDKEEP_RESTARTS_IN_PLACE=${SHARDKEEP_RESTARTS_IN_PLACE:-6}
export SHARDKEEP_MIN_NODES=${SHARDKEEP_MIN_NODES:-1}
# So many of the job's nodes run no tasks until one of the others dies. Count them in --nodes.
export SHARDKEEP_SPARE_NODES=${SHARDKEEP_SPARE_NODES:-0}
# Seconds that srun gives the other ranks once one has finished or stopped. A crash ends them sooner.
export SHARDKEEP_RANK_WAIT=${SHARDKEEP_RANK_WAIT:-10}
# ---- End of the site settings. ----

set -eu
# Slurm runs a copy of this script, and remembers where it came from. The job's name is free text.
shown=$(scontrol show job "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}")
submitted=$(grep -m1 -oP '^\s*Command=\K.*?\.sbatch(?=\s|$)' <<<"${shown//"JobName=${SLURM_JOB_NAME:-}"/}") ||
  { echo 'cannot find train.sbatch: submit this script by its path, as NAME.sbatch' >&2; exit 1; }
exec bash "$(dirname "$submitted")/train.sbatch" "$@"
