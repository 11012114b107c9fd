#!/usr/bin/env bash
# Installs shardkeep into a scratch folder, and runs its device tests and its device benchmark.
set -euo pipefail

usage() {
  cat <<'END'
usage: run.sh [tests [PYTEST-OPTION...] | bench [OPTION...] | BENCH-OPTION...]

Runs the tests and then the benchmark, or one of them, and fails if either fails. It needs Python
3.11 or later with PyTorch, NumPy, mpi4py, pytest and pip, and no network or compiler.

  PYTHON        the interpreter; by default python3
  OUT           a folder for the logs
  SIMGPU_CACHE  without a GPU: a folder with the simulator's library, which is otherwise compiled
END
}

# Both parts are stopped in time for the whole to end within 8 minutes.
limit_seconds=460
tests_limit_seconds=240

parts=(tests bench) test_options=() bench_options=("$@")
case ${1:-} in
  tests) parts=(tests) test_options=("${@:2}") tests_limit_seconds=$limit_seconds ;;
  bench) parts=(bench) bench_options=("${@:2}") ;;
  -h | --help) usage && exit ;;
esac

kit=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd -P)
python=${PYTHON:-python3}
scratch=$(mktemp -d)
slots=$(mktemp -d -p /dev/shm shardkeep-kit.XXXXXX)
trap 'rm -rf "$scratch" "$slots"' EXIT
logs=${OUT:-$scratch}
mkdir -p "$logs"
export PYTHONDONTWRITEBYTECODE=1 PYTHONUNBUFFERED=1

# The new environment sees the machine's packages after its own. --system-site-packages would
# miss them where the machine's Python is a virtual environment itself.
install_wheels() {
  local packages
  "$python" -m venv --without-pip "$scratch/env"
  packages=$("$scratch/env/bin/python" -c 'import site; print(site.getsitepackages()[0])')
  "$python" - >"$packages/machine.pth" <<'END'
import sys

for folder in filter(None, sys.path):
    print(f"import site; site.addsitedir({folder!r})")
END
  export PATH=$scratch/env/bin:$PATH PYTHONPATH=$kit/tests
  python -m pip --isolated --disable-pip-version-check install --quiet --no-index --no-deps \
    --no-cache-dir --ignore-installed "$kit"/wheels/*.whl
  # An mpi4py that was built for the machine's own Open MPI must load the wheel's too.
  export LD_LIBRARY_PATH=$scratch/env/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  unset OPAL_PREFIX
}

describe() {
  python - <<'END'
import platform
from importlib.metadata import version

import shardkeep
import torch
from mpi4py import MPI
from support import devices

print("Python", platform.python_version(), "on", platform.platform())
print("PyTorch", torch.__version__)
print(*(f"{name} {version(name)}" for name in ("shardkeep", "numpy", "mpi4py", "pytest")), sep=", ")
print(MPI.Get_library_version().split(",")[0])
if devices.IS_SIMULATED:
    print("device: there is no GPU, so this runs on the SIMULATOR, and its times are modelled")
else:
    print(f"device: {devices.COUNT} x {torch.cuda.get_device_name()}")
END
}

# timed SECONDS COMMAND...
timed() {
  local status=0
  timeout --kill-after=5 "$(($1 > 0 ? $1 : 1))" "${@:2}" </dev/null || status=$?
  [[ $status != 124 ]] || echo "kit: stopped after $1 s" >&2
  return "$status"
}

run_tests() {
  timed "$tests_limit_seconds" python -m pytest -p no:cacheprovider --basetemp "$scratch/pytest" \
    -q -ra --durations=5 "$kit/tests/python/device" "${test_options[@]}" 2>&1 | tee "$logs/tests.log"
}

run_bench() {
  local status=0
  timed $((limit_seconds - SECONDS)) python "$kit/apps/bench/devices.py" --tmpfs "$slots" \
    "${bench_options[@]}" 2>"$logs/bench-stderr.log" | tee "$logs/bench.log" || status=$?
  grep -v 'shardkeep info' "$logs/bench-stderr.log" | tail -n 40 >&2
  return "$status"
}

install_wheels
export SIMGPU_CACHE=${SIMGPU_CACHE:-$scratch/simgpu}
# One machine, which may have fewer cores than ranks.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,sm OMPI_MCA_mpi_yield_when_idle=1
export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
export PRTE_MCA_hwloc_default_binding_policy=none
describe 2>&1 | tee "$logs/versions.log"

failed=()
for part in "${parts[@]}"; do
  "run_$part" || failed+=("$part")
done
if [[ ${#failed[@]} != 0 ]]; then
  echo "kit: FAILED after $SECONDS s: ${failed[*]}"
  exit 1
fi
echo "kit: passed in $SECONDS s: ${parts[*]}"
