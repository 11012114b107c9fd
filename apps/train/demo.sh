#!/usr/bin/env bash
# Trains on 4 ranks, kills the job, and resumes it on 3 ranks in another layout. `./run demo` calls
# it with a folder, whose `run` it removes first.
set -euo pipefail

folder=${1:?usage: demo.sh FOLDER}
run=$folder/run
rm -rf "$run"
mkdir -p "$folder"
train=(shardkeep-train --dir "$run" --save-every 20 --keep-last 3 --log-every 10)

say() { printf '\n== %s\n' "$*"; }

# Ends mpirun and its ranks at once, as a dead node would.
kill_job() {
  local ranks
  read -ra ranks <<<"$(cat /proc/"$job"/task/*/children 2>/dev/null)"
  kill -KILL "$job" "${ranks[@]}" 2>/dev/null || true
  wait "$job" 2>/dev/null || true
}

say "Train on 4 ranks, with parameters and optimizer state split by rows"
exec {output}< <(exec mpirun -n 4 "${train[@]}" --shard rows --steps 100000 2>&1 </dev/null)
job=$!
trap kill_job EXIT
while IFS= read -r -u "$output" line; do
  echo "$line"
  [[ $line == "step 70 "* ]] && break
done
[[ $line == "step 70 "* ]] || exit 1

say "SIGKILL"
kill_job
trap - EXIT

say "Resume on 3 ranks, with the optimizer state in a flat buffer as in ZeRO"
mpirun -n 3 "${train[@]}" --shard flat --steps 140 2>&1

say "shardkeep ls $run"
shardkeep ls "$run"
say "shardkeep verify $run"
shardkeep verify "$run"
say "The loss, with the resume marked"
ls "$run/plots/loss.png"
