#!/usr/bin/env bash
# remote-shell.sh HOST WORD...: how mpirun reaches the other test hosts, in the place of ssh.
echo "${*:2}" | socat -t 86400 - "TCP:$1:514"
