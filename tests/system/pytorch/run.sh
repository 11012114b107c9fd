#!/usr/bin/env bash
# run.sh BUILD [oldest|newest] [PYTEST OPTION...]: runs the Python tests on the oldest PyTorch that
# pyproject.toml allows and on PyPI's newest, or on one of them. Each is installed in a virtual
# environment in BUILD, which takes all other packages from the activated environment.
# With options, it runs only the paths among them, which are relative to the checkout.
set -euo pipefail
build=$(realpath "${1:?usage: run.sh BUILD [oldest|newest] [PYTEST OPTION...]}")
shift
cd "$(dirname "$0")/../../.."
releases=(oldest newest)
if [[ ${1:-} == oldest || ${1:-} == newest ]]; then
  releases=("$1")
  shift
fi

oldest=$(sed -n 's/^torch = \["torch>=\([0-9.]*\)"\]$/\1/p' pyproject.toml)
: "${oldest:?pyproject.toml does not name the oldest PyTorch}"
declare -A requirements=([oldest]="torch==$oldest" [newest]=torch)

# install_pytorch VENV REQUIREMENT
install_pytorch() {
  local how=--upgrade packages
  if ! compgen -G "$1/lib/python*/site-packages/torch-*.dist-info/RECORD" >/dev/null; then
    echo "run: installing $2 in $1 (several GB)" >&2
    python -m venv --clear --system-site-packages "$1" || return
    how=--ignore-installed # Or pip may be content with the activated environment's PyTorch.
  fi
  "$1/bin/python" -m pip install --quiet --disable-pip-version-check "$how" "$2" >&2 || return
  # Some of PyPI's builds load the system's C++ runtime, which may be too old for the core that the
  # environment's compiler has built. LD_LIBRARY_PATH would bring the environment's LibTorch too.
  packages=$("$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))') || return
  echo 'import ctypes, sys; ctypes.CDLL(sys.base_prefix + "/lib/libstdc++.so.6")' \
    >"$packages/cxx-runtime.pth"
}

# Prints the version of the PyTorch that this Python imports, if that is its own.
imported_version() {
  "$1" - <<'EOF'
import sys
from pathlib import Path

import torch

mapped = (line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines())
for file in (torch.__file__, *(one for one in mapped if Path(one).name.startswith("libtorch"))):
    if not Path(file).resolve().is_relative_to(Path(sys.prefix).resolve()):
        sys.exit(f"run: PyTorch {torch.__version__} comes from {file}, and not from {sys.prefix}")
print(torch.__version__)
EOF
}

export SHARDKEEP_BUILD=$build PYTHONDONTWRITEBYTECODE=1
failed=0 outcomes=()
for release in "${releases[@]}"; do
  venv=$build/pytorch-$release
  if ! install_pytorch "$venv" "${requirements[$release]}" ||
    ! version=$(imported_version "$venv/bin/python"); then
    failed=1 outcomes+=("the $release PyTorch could not be set up in $venv")
    continue
  fi
  echo "run: testing on the $release PyTorch, $version"
  # `shardkeep import` and `export` start a Python of their own.
  pytest=(env PATH="$venv/bin:$PATH" SHARDKEEP_PYTHON="$venv/bin/python" "$venv/bin/python" -m pytest
    -p no:cacheprovider -rfEs)
  status=0
  if [[ $# != 0 ]]; then
    "${pytest[@]}" "$@" || status=$?
  else
    # The device tests give their process an accelerator. `./run test matrix` has the other draws.
    "${pytest[@]}" tests/python --ignore tests/python/device -k 'not every_draw' || status=$?
    "${pytest[@]}" tests/python/device || status=$?
  fi
  if [[ $status == 0 ]]; then
    outcomes+=("the $release PyTorch, $version: passed")
  else
    failed=1 outcomes+=("the $release PyTorch, $version: FAILED")
  fi
done
printf 'run: %s\n' "${outcomes[@]}"
exit "$failed"
