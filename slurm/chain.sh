#!/usr/bin/env bash
# For sites that forbid requeue: submits LINKS copies of train.sbatch, which must lie beside it, each
# to start when the one before has ended. The link that ends the run cancels the rest.
#
#   chain.sh LINKS [--SBATCH-OPTION=VALUE...] RUN PROGRAM [ARGUMENT...]
#
# It prints the jobs' ids. The site's settings are those of train.sbatch.
set -euo pipefail

links=${1:-}
shift || true
options=()
while [[ ${1:-} == -* ]]; do
  options+=("$1")
  shift
done
if [[ ! $links =~ ^[1-9][0-9]*$ || $# -lt 2 ]]; then
  echo "usage: chain.sh LINKS [--SBATCH-OPTION=VALUE...] RUN PROGRAM [ARGUMENT...]" >&2
  exit 2
fi

chain=chain-$(date +%s)-$$ # By such a name train.sbatch knows that it is a link.
options+=(--parsable --no-requeue --job-name="$chain")
# The first link is held until all are there, so that it can cancel them.
after=--hold first=''
trap 'scancel --user="$UID" --name="$chain"' EXIT
for ((link = 0; link < links; ++link)); do
  job=$(sbatch --output="$chain.out" "${options[@]}" "$after" "$(dirname "$0")/train.sbatch" "$@")
  job=${job%%;*}
  first=${first:-$job} after=--dependency=afterany:$job
  echo "$job"
done
scontrol release "$first"
trap - EXIT
echo "chain.sh: to end all links: scancel --name=$chain" >&2
