"""Starting child processes that never outlive their parent."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence


def spawn(
    module: str, *arguments: str, keep_fds: Sequence[int] = (), env: Mapping[str, str] | None = None
) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """Runs a module with a socket to this process as its standard input. The child exits when that closes."""
    ours, theirs = socket.socketpair()
    # Signals sent to the whole service are the parent's to act on. A child inherits this block from its first moment.
    unblocked = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    try:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *arguments],  # -P: the user's working folder is not on the path
            stdin=theirs.fileno(),
            pass_fds=keep_fds,
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1", **(env or {})},
            process_group=0,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, unblocked)
        theirs.close()
    return process, ours


def join_parent() -> socket.socket:
    """The child's end of that socket."""
    parent = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # a grandchild that inherited the socket would hide this one's death
    return parent


def usable_cores() -> int:
    """Allowing for CPU affinity and the container's quota."""
    import joblib  # here, so that front and decoder processes do not pay for it

    return int(joblib.cpu_count())
