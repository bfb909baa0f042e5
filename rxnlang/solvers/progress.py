"""A progress bar on standard error, shown only for long work that someone is watching."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from rxnlang.runtime.notices import is_watched

_QUIET_SECONDS = 1.0
# Only the outermost piece of work shows a bar.
_showing = threading.Lock()


@contextmanager
def progress(description: str) -> Iterator[Callable[[float], None]]:
    """Give a function to call now and then with the fraction done."""
    if not is_watched() or not _showing.acquire(blocking=False):
        yield lambda fraction: None
        return
    started = time.monotonic()
    bar: Any = None
    with ExitStack() as stack:
        stack.callback(_showing.release)

        def report(fraction: float) -> None:
            nonlocal bar
            if bar is None and time.monotonic() - started > _QUIET_SECONDS:
                from rich.console import Console
                from rich.progress import Progress

                console = Console(stderr=True, force_terminal="ipykernel" not in sys.modules)
                bar = stack.enter_context(
                    Progress(console=console, transient=True, redirect_stdout=False)
                )
                bar.add_task(description, total=1.0)
            if bar is not None:
                bar.update(bar.task_ids[0], completed=fraction)

        yield report
