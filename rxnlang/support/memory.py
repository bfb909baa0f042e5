"""How much memory a result may take."""

# Less than this is never worth asking the system about.
_TRIFLE = 2**27


def fits_in_memory(size: float) -> bool:
    """Whether this many bytes are free, within any limit set on the process, container or job."""
    return size < _TRIFLE or size < 0.9 * free_memory()


def free_memory() -> float:
    import proclimits
    import psutil

    process, free = psutil.Process(), float(psutil.virtual_memory().available)
    if hasattr(process, "rlimit"):
        limit = process.rlimit(psutil.RLIMIT_AS)[0]
        if limit != psutil.RLIM_INFINITY:
            free = min(free, limit - process.memory_info().vms)
    shared = proclimits.get_memory_budget()
    return free if shared is None else min(free, shared.available)
