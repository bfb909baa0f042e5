"""Runs a symbolic solve in another process, which ends itself when its time is up.

sympy can spend hours in one call on huge integers, where no signal or thread can stop it. The
process is a fresh interpreter running this module, so it never imports the user's script. It is
kept for the next solve, and ends with this one.
"""

import atexit
import faulthandler
import os
import pickle
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from numbers import Real
from typing import Any, TypeVar

from rxnlang.support.errors import RxnError, UnsupportedError
from rxnlang.support.processors import start_python

T = TypeVar("T")

DEFAULT_SECONDS = 10.0
_MOST_SECONDS = 1e6

# By the id of the process that started them, so that a fork does not share its parent's.
_idle: dict[int, list[subprocess.Popen]] = defaultdict(list)


def within(seconds: float, what: str, instead: str, function: Callable[..., T], *args: Any) -> T:
    """`function(*args)`, or an error that `what` was not found, which offers `instead`."""
    if isinstance(seconds, bool) or not isinstance(seconds, Real):
        raise TypeError(f"timeout must be a number of seconds, not {seconds!r}")
    if not seconds > 0:
        raise ValueError(f"timeout must be positive, not {seconds}")
    job = pickle.dumps((min(float(seconds), _MOST_SECONDS), function, args))
    worker: Any = _take_worker()
    started = time.monotonic()
    try:
        worker.stdin.write(job)
        worker.stdin.flush()
        result, failure = pickle.load(worker.stdout)
    except (EOFError, OSError, pickle.UnpicklingError):
        _stop(worker)
        if time.monotonic() - started < seconds:
            cause = f"the search for {what} ended early, perhaps for lack of memory"
            raise UnsupportedError(cause, f"Use {instead}.") from None
        raise UnsupportedError(
            f"no closed form for {what} was found in {seconds:g} s",
            f"Allow more seconds with timeout=, or use {instead}.",
        ) from None
    except BaseException:
        _stop(worker)
        raise
    _idle[os.getpid()].append(worker)
    if isinstance(failure, str):
        raise UnsupportedError(f"no closed form for {what} was found: {failure}", f"Use {instead}.")
    if failure:
        raise failure
    return result


def _take_worker() -> subprocess.Popen:
    with suppress(IndexError):
        while (worker := _idle[os.getpid()].pop()).poll() is not None:
            _stop(worker)
        return worker
    return start_python("-m", __name__, pipes=True)


def _stop(worker: subprocess.Popen) -> None:
    with suppress(OSError), worker:
        worker.kill()


@atexit.register
def _stop_idle_workers() -> None:
    for worker in _idle.pop(os.getpid(), []):
        _stop(worker)


def _serve() -> None:
    jobs, replies = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr
    # The end of the input, when the parent has gone, ends this with an EOFError.
    while True:
        seconds, function, args = pickle.load(jobs)
        # This watchdog is a C thread, which needs no turn in the interpreter.
        faulthandler.dump_traceback_later(seconds, exit=True)
        try:
            reply = pickle.dumps((function(*args), None))
        except RxnError as error:
            reply = pickle.dumps((None, error))
        except NotImplementedError as error:
            reply = pickle.dumps((None, str(error).strip() or "sympy has no method for it"))
        except Exception as error:
            reply = pickle.dumps((None, f"sympy stopped with {error!r}"))
        faulthandler.cancel_dump_traceback_later()
        replies.write(reply)
        replies.flush()


if __name__ == "__main__":
    _serve()
