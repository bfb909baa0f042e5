"""Whether someone is watching standard error, and what they are told about a compile."""

import os
import sys
import threading
from multiprocessing import parent_process

_announced = threading.Lock()


def is_watched() -> bool:
    """RXNLANG_PROGRESS=1 or 0 decides; otherwise a terminal or a notebook is taken as watched."""
    chosen = os.environ.get("RXNLANG_PROGRESS")
    if chosen:
        return chosen != "0"
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


def announce_compile() -> None:
    """Once in a process, and not in its workers."""
    if is_watched() and parent_process() is None and _announced.acquire(blocking=False):
        message = "Compiling kernels on their first use. Later runs will start sooner."
        print(message, file=sys.stderr, flush=True)
