"""Output files that are written whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_unfinished: set[Path] = set()


@contextmanager
def whole_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a scratch path to write to; it replaces `path` only if the block finishes."""
    if os.path.exists(path) and not os.path.isfile(path):
        # Renaming over a device or a pipe would destroy it.
        yield Path(path)
        return
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        _unfinished.add(scratch)
        scratch.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, scratch)
        yield scratch
        scratch.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(scratch)):
            error.filename = os.fspath(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)
        _unfinished.discard(scratch)


def discard_unfinished() -> None:
    """Remove every scratch file, for a process that must end without unwinding."""
    for scratch in list(_unfinished):
        scratch.unlink(missing_ok=True)
