"""How many processors a job may use, and starting a process on one."""

import math
import os
import subprocess
import sys
from functools import cache


def usable_processors() -> int:
    """Those that this process is pinned to, within the quota of its container or batch job."""
    has_affinity = hasattr(os, "sched_getaffinity")
    pinned = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min(pinned, _quota() or pinned)


def start_python(*arguments: str, pipes: bool = False) -> subprocess.Popen[bytes]:
    """Another Python that imports what this one does. It is silent, unless through `pipes`."""
    stream = subprocess.PIPE if pipes else subprocess.DEVNULL
    return subprocess.Popen(
        [sys.executable, "-P", *arguments],
        stdin=stream,
        stdout=stream,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
    )


@cache
def _quota() -> int | None:
    import proclimits

    limit = proclimits.get_cpu_limit()
    return None if limit is None else math.ceil(limit)
