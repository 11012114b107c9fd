#!/usr/bin/env bash
# Installs what cluster.sh needs from Debian's packages, unless it is there.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

if ((EUID != 0)); then
  echo "The tests under Slurm need root, for a network namespace: sudo ./run test slurm" >&2
  exit 1
fi
missing=()
for package in slurmctld slurmd slurm-client munge libpmix-dev iproute2; do
  [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
    missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0
echo "installing ${missing[*]}" >&2
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "${missing[@]}" >/dev/null
