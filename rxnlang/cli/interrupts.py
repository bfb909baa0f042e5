"""Ctrl-C ends a command promptly and quietly, wherever it lands.

The usual KeyboardInterrupt comes first, so that workers are stopped and the terminal is restored.
But Python raises it only between calls into C, and drops it in a callback or a finaliser, and the
compiler is full of all three. So a thread also waits for the signal, and then ends the process.
"""

import os
import signal
import socket
import sys
import threading
import time
from typing import NoReturn

from rxnlang.support.files import discard_unfinished

STATUS = 130
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_SECONDS_TO_UNWIND = 0.7
_SHOW_CURSOR = "\x1b[?25h"

received = threading.Event()
_leaving = threading.Lock()


def watch() -> None:
    listening, ringing = socket.socketpair()
    ringing.setblocking(False)
    signal.set_wakeup_fd(ringing.detach())
    threading.Thread(target=_wait, args=(listening,), daemon=True).start()
    for number in _SIGNALS:
        # A shell starts a background job with Ctrl-C ignored.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _unwind)


def leave() -> NoReturn:
    """End at once: a thread may be deep in a compile, and an ordinary exit would wait for it."""
    try:
        _leaving.acquire()
        discard_unfinished()
        os.write(2, f"{_SHOW_CURSOR * os.isatty(2)}interrupted\n".encode())
    finally:
        os._exit(STATUS)


def _unwind(number: int, frame: object) -> None:
    # A second Ctrl-C would only break off the tidying.
    if not received.is_set():
        received.set()
        sys.unraisablehook = lambda dropped: None
        raise KeyboardInterrupt


def _wait(listening: socket.socket) -> None:
    while listening.recv(1)[0] not in _SIGNALS:
        pass
    time.sleep(_SECONDS_TO_UNWIND)
    leave()
