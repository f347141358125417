"""A program that leads a child's process group. When the parent ends, even by kill -9, it ends the group.

The child could not see to that itself: it may be stopped, hold the GIL, or know nothing of this package.
The arguments are the parent's process id, and the temporary folder to remove, if there is one.
"""

import os
import signal
import sys
import time

_POLL_INTERVAL = 0.2  # seconds


def main(parent: int, folders: list[str]) -> None:
    # The system sends SIGHUP to a group that loses its parent while a member is stopped.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # A job scheduler sends SIGTERM to all processes at once.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    while os.getppid() == parent:
        time.sleep(_POLL_INTERVAL)
    from shutil import rmtree  # late, since most watchdogs never get here, and all should start quickly

    group = os.getpid()
    if os.fork():
        os.wait()
    else:  # a leader cannot leave its group, but its fork can, and so lives to remove the folder
        os.setsid()
        os.killpg(group, signal.SIGKILL)
        for folder in folders:
            rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
