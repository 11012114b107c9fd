#!/usr/bin/env bash
# Runs a command in namespaces that have no way out, where support/hosts.py and nfs.py can start
# their hosts. Whatever is started there ends with the command. /mnt/scratch is a folder on disk
# until then.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
if [[ $1 != --inside ]]; then
  scratch=$(mktemp -d -p /var/tmp)
  trap 'rm -rf "$scratch"' EXIT
  unshare --net --mount --pid --fork --kill-child --mount-proc "$0" --inside "$scratch" "$@"
  exit
fi

mount -t tmpfs none /mnt
mkdir /mnt/{scratch,shared,project}
mount --bind "$2" /mnt/scratch
ip link set lo up
ip link add switch up type bridge
shift 2
"$@" # This shell stays, and reaps the orphans.
