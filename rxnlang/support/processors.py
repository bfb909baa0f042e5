"""How many processors a job may use."""

import math
import os
from functools import cache


def usable_processors() -> int:
    """Those that this process is pinned to, within the quota of its container or batch job."""
    has_affinity = hasattr(os, "sched_getaffinity")
    pinned = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min(pinned, _quota() or pinned)


@cache
def _quota() -> int | None:
    import proclimits

    limit = proclimits.get_cpu_limit()
    return None if limit is None else math.ceil(limit)
