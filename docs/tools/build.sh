#!/usr/bin/env bash
# What `./run docs` runs, given the build folder. A broken link or an outdated excerpt fails it.
set -euo pipefail
tools=$(cd "$(dirname "$0")" && pwd)
root=$tools/../..
work=$1/docs
PATH=$1/docs-env/bin:$PATH

python -B "$tools/excerpts.py"

# The site has the repository's own layout, so a link that works in one works in the other.
rm -rf "$work"
mkdir -p "$work/source"
cp "$tools/mkdocs.yml" "$work"
ln -s "$root/src/python" "$work/python"
cd "$root"
cp -r --parents README.md CHANGELOG.md CONTRIBUTING.md docs apps/examples slurm include src/fortran "$work/source"
cd "$work/source"
mv docs/tools/python-reference.md .
rm -r docs/tools
doxygen "$tools/Doxyfile"
NO_MKDOCS_2_WARNING=1 mkdocs build --strict --config-file "$work/mkdocs.yml"
echo "docs: open $work/site/index.html"
