#!/usr/bin/env bash
# Like train.sbatch, which must lie beside it, on as many nodes as are free at each start.
#
#   sbatch elastic.sbatch RUN PROGRAM [ARGUMENT...]

# ---- Site settings. Those of train.sbatch apply too, except its #SBATCH lines. ----
#SBATCH --job-name=elastic
#SBATCH --nodes=1-4
#SBATCH --mincpus=1
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
# Keep --mincpus at least this times --cpus-per-task. With --ntasks-per-node, Slurm would give only
# the fewest nodes.
export SHARDKEEP_TASKS_PER_NODE=${SHARDKEEP_TASKS_PER_NODE:-1}
# ---- End of the site settings. ----

set -eu
# Slurm runs a copy of this script, and remembers where it came from. The job's name is free text.
shown=$(scontrol show job "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}")
submitted=$(grep -m1 -oP '^\s*Command=\K.*?\.sbatch(?=\s|$)' <<<"${shown//"JobName=${SLURM_JOB_NAME:-}"/}") ||
  { echo 'cannot find train.sbatch: submit this script by its path, as NAME.sbatch' >&2; exit 1; }
exec bash "$(dirname "$submitted")/train.sbatch" "$@"
