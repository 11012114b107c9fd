#!/usr/bin/env bash
# run.sh BUILD [SECONDS]: runs all fuzz targets side by side, each on a million inputs or for that
# long. They start from the stored runs, and from the slots of a small job.
# FUZZ_TARGETS names the targets, if not all are wanted.
set -euo pipefail
build=$1
limit=-runs=1000000
[[ -z ${2:-} ]] || limit=-max_total_time=$2
fixtures=$(cd "$(dirname "$0")/../../fixtures" && pwd)
declare -A stored=([manifest]=manifest.json [history]=history.json [derived]=stats.jsonl [names]=latest)
header='{"__metadata__":{"a":"b"},"w":{"dtype":"F16","shape":[2,1],"data_offsets":[0,4]}}'
stats='{"index":0,"stats":{"loss":NaN,"low":-Infinity,"note":"\"x"}}'
declare -A seeds=(
  [names]=$'{a}.*\nx/{a}/*\nrun.b@1\n'
  [safetensors]=$'\f'$header$'\f1234\v{"weight_map":{"w":"a.safetensors"}}\f'$header$'\f1234'
  [pbg]=$'1\n\f{"entities":{"a":{}}}\f'$stats$'\v1\f{"entities":{"b":{"num_partitions":2}}}\f\fB12I30'
)
declare -A jobs
export ASAN_OPTIONS=detect_leaks=0:detect_stack_use_after_return=0:quarantine_size_mb=32
# Most targets write their input to files, which is much faster in memory.
scratch=$(mktemp -d -p /dev/shm)
trap 'rm -rf "$scratch"' EXIT

for target in ${FUZZ_TARGETS:-manifest history derived names safetensors pbg slot}; do
  work=$build/work/$target
  mkdir -p "$work/corpus" "$scratch/$target"
  find "$fixtures" -name "${stored[$target]:-none}" -size -8k -exec cp --backup=numbered {} "$work/corpus" \;
  IFS=$'\v' read -rd '' -a some < <(printf '%s\0' "${seeds[$target]:-}")
  for i in "${!some[@]}"; do printf %s "${some[i]}" >"$work/corpus/seed$i"; done
  # Open MPI would patch the same functions as ASan.
  [[ $target != slot ]] || OMPI_MCA_memory=^patcher "$build/bin/slot-seeds" "$scratch/job" "$work/corpus"
  (cd "$scratch/$target" && FUZZ_TARGET=$target exec "$build/bin/fuzz-parsers" \
    -seed=1 "$limit" -timeout=20 -artifact_prefix="$work/" "$work/corpus" >"$work/log" 2>&1) &
  jobs[$target]=$!
done

failed=0
for target in "${!jobs[@]}"; do
  wait "${jobs[$target]}" || failed=1
  echo "$target: $(tail -n 1 "$build/work/$target/log")"
done
exit "$failed"
