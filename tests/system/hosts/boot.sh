#!/usr/bin/env bash
# boot.sh NAME ADDRESS PROJECT: the first process of a host, in namespaces of its own.
set -euo pipefail
hostname "$1"
mount --bind /mnt/scratch/etc-hosts /etc/hosts
mount --rbind "$3" /mnt/project
for folder in /tmp /var/tmp /dev/shm /run /var/log /var/lib/glusterd; do
  [[ ! -d $folder ]] || mount -t tmpfs none "$folder"
done
mkdir -p "$3" # The project may lie under one of those.
mount --rbind /mnt/project "$3"

echo waiting for the cable
cat
ip address add "$2/24" dev eth0
ip link set eth0 up
ip link set lo up
socat "TCP-LISTEN:514,bind=$2,fork,reuseaddr" EXEC:bash,nofork,stderr & # For remote-shell.sh.
echo up
wait
