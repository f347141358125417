"""How many threads or processes can work at the same time."""

import os
import sys


def usable_cores() -> int:
    """Those that `taskset` or a job scheduler leaves to this process. Only Linux tells."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
