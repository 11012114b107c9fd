"""`loopback.py COMMAND...` runs it on a host named localhost whose only network is its loopback.

torchrun's store listens on every interface, whatever it is told.
"""

import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

SET_INTERFACE_FLAGS, UP = 0x8914, 1

if __name__ == "__main__":
    user, group = os.getuid(), os.getgid()
    os.unshare(os.CLONE_NEWNET | os.CLONE_NEWUTS | (os.CLONE_NEWUSER if user else 0))
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    socket.sethostname("localhost")
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    os.execvp(sys.argv[1], sys.argv[1:])
