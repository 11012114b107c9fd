#!/usr/bin/env bash
# run.sh BUILD [SECONDS]: runs all fuzz targets side by side, starting from the stored runs.
set -euo pipefail
build=$1
seconds=${2:-600}
fixtures=$(cd "$(dirname "$0")/../fixtures" && pwd)
declare -A seeds=([manifest]=manifest.json [history]=history.json [derived]=stats.jsonl [names]=latest)
declare -A jobs

for target in "${!seeds[@]}"; do
  work=$build/work/$target
  mkdir -p "$work/corpus"
  find "$fixtures" -name "${seeds[$target]}" -size -8k -exec cp --backup=numbered {} "$work/corpus" \;
  [[ $target != names ]] || printf '{a}.*\nx/{a}/*\nrun.b@1\n' >"$work/corpus/rule"
  (cd "$work" && FUZZ_TARGET=$target ASAN_OPTIONS=detect_leaks=0 exec "$build/bin/fuzz-parsers" \
    -seed=1 -max_total_time="$seconds" -timeout=20 corpus >log 2>&1) &
  jobs[$target]=$!
done

failed=0
for target in "${!jobs[@]}"; do
  wait "${jobs[$target]}" || failed=1
  echo "$target: $(tail -n 1 "$build/work/$target/log")"
done
exit "$failed"
