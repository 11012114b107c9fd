"""guest_shell.py ADDRESS KERNEL_PID WORD...: runs a command in a guest, as ssh would.

The command gets this process's input, and this process its output, errors and exit code. The code
is 255 if the guest's kernel ends first.
"""

import os
import select
import shlex
import socket
import sys
import threading

LOST = 255


def forward_input(shell):
    while data := os.read(0, 1 << 16):
        shell.sendall(data)
    shell.shutdown(socket.SHUT_WR)


def run(address, kernel_pid, words):
    shell = socket.create_connection((address, 514))
    listener = socket.create_server((shell.getsockname()[0], 0))
    back = "/dev/tcp/{}/{}".format(*listener.getsockname())
    line = f"exec 2>{back} 3>{back}; {shlex.join(words)} 3>&-; echo $? >&3; exit\n"
    shell.sendall(line.encode())
    threading.Thread(target=forward_input, args=[shell], daemon=True).start()
    listener.settimeout(60)
    errors, status = listener.accept()[0], listener.accept()[0]

    outputs, code = {shell: sys.stdout.buffer, errors: sys.stderr.buffer}, None
    while outputs or code is None:
        ready = select.select([*outputs, status] if code is None else [*outputs], [], [], 1)[0]
        if not ready:
            # A daemon may keep the outputs open, so silence after the exit code is their end.
            if code is not None or not os.path.exists(f"/proc/{kernel_pid}"):
                break
        elif ready[0] is status:
            code = int(status.recv(16) or LOST)
        elif data := ready[0].recv(1 << 16):
            outputs[ready[0]].write(data)
            outputs[ready[0]].flush()
        else:
            del outputs[ready[0]]
    return LOST if code is None else code


if __name__ == "__main__":
    sys.exit(run(sys.argv[1], sys.argv[2], sys.argv[3:]))
