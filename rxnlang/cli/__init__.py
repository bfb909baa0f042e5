"""The `rxnlang` command."""

import os
import signal
import sys
import warnings
from typing import Any

from rxnlang.network.errors import RxnError

_INTERRUPTED = 130


def main() -> None:
    """Run a command. A user's mistake is one message and a status of 1 or 2, with no traceback."""
    # One BLAS thread suits small matrices, and starting more takes longer than most commands.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ["MPLBACKEND"] = "agg"
    warnings.showwarning = _show_warning
    # Being terminated unwinds like Ctrl-C, so that no half-written file is left.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        from rxnlang.cli.commands import app

        app(prog_name="rxnlang")
    except (RxnError, ValueError) as error:
        sys.exit(f"error: {error}")
    except MemoryError:
        sys.exit("error: out of memory. Ask for fewer runs, times or variables.")
    except OSError as error:
        sys.exit(f"error: {error.filename or 'cannot write'}: {error.strerror or error}")
    except (KeyboardInterrupt, SystemExit) as stop:
        if getattr(stop, "code", _INTERRUPTED) != _INTERRUPTED:
            raise
        print("interrupted", file=sys.stderr, flush=True)
        # A thread may be deep in a compile, and an ordinary exit would wait for it.
        os._exit(_INTERRUPTED)


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)
