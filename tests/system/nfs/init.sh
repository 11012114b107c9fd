#!/usr/bin/env bash
# The first process of a guest kernel. Its root is this machine's, read-only. It starts what every
# guest needs, and then a shell for each connection, through which support/nfs.py does the rest.
# The kernel's command line gives NAME and ADDRESS.
set -euo pipefail
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
mount -t proc none /proc
mount -t sysfs none /sys
mount -t tmpfs none /run
mkdir -p /run/{lib,tmp,disk,rpcbind,rpc_pipefs} /dev/shm
mount -t tmpfs none /dev/shm
ln -s /proc/self/fd /dev/fd
ln -s /usr/lib/uml/modules /run/lib/modules
export MODPROBE_OPTIONS="-d /run"

# Who held locks must outlast a cut of the power, or nobody is told of the reboot.
mount /dev/ubda /run/disk
mkdir -p /run/disk/state/{sm,sm.bak}
mount --bind /run/disk/state /var/lib/nfs

mount --bind /mnt/scratch/etc-hosts /etc/hosts
hostname "${NAME:?}"
ip -batch - <<END
address add ${ADDRESS:?}/24 dev vec0
link set vec0 up
link set lo up
END
rpcbind
rpc.statd

# shellcheck source=/dev/null
source /mnt/scratch/environment
socat "TCP-LISTEN:514,bind=$ADDRESS,fork,reuseaddr,nodelay" EXEC:bash,nofork,stderr &
wait # This shell stays, and reaps the orphans.
