"""netCDF files, written whole or not at all."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal

import xarray as xr
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from rxnlang.support.extras import require_extra
from rxnlang.support.files import whole_file


def require_netcdf() -> None:
    require_extra("netcdf", "writing netCDF")


def write_netcdf(dataset: xr.Dataset, path: str | os.PathLike[str]) -> None:
    # netCDF has no truth values.
    flags = {key: int(value) for key, value in dataset.attrs.items() if isinstance(value, bool)}
    with whole_netcdf(path, dataset.nbytes) as scratch, library_errors(path):
        store = xr.backends.NetCDF4DataStore.open(os.fspath(scratch), "w")
        with closing(store):
            pending = _PendingWrites()
            dataset.assign_attrs(flags).dump_to_store(store, writer=pending)
            for values, target in pending:
                target[...] = values


def open_lazily(path: str | os.PathLike[str], leave_out: str) -> xr.Dataset:
    """A Dataset that reads the file that is at `path` now, and never another of that name.

    xarray's own opening goes by the name: it shares one handle among all who give that name, and
    opens the name again when it has closed the handle.
    """
    path = os.path.abspath(path)
    manager = xr.backends.CachingFileManager(
        _open_unchanged, path, _identity(path), mode="r", lock=NETCDF4_PYTHON_LOCK
    )
    return xr.open_dataset(
        xr.backends.NetCDF4DataStore(manager, mode="r"), drop_variables=leave_out
    )


def _identity(path: str) -> tuple[int, int, int]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns


def _open_unchanged(path: str, identity: tuple[int, int, int], mode: Literal["r"]) -> Any:
    import netCDF4

    if _identity(path) != identity:
        raise OSError(
            errno.ESTALE,
            "this result's file has been changed or replaced since. Give each result a path of its "
            "own, or call load() on it first",
            path,
        )
    return netCDF4.Dataset(path, mode)


class _PendingWrites(list[tuple[Any, Any]]):
    """Holds the values back until every variable is defined.

    `to_netcdf` writes each as it defines it, in a time that grows as the square of their number.
    """

    def add(self, values: Any, target: Any) -> None:
        self.append((values, target))


@contextmanager
def whole_netcdf(path: str | os.PathLike[str], size: float) -> Iterator[Path]:
    """`whole_file`, for a netCDF file of about this many bytes."""
    require_netcdf()
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(errno.EINVAL, "netCDF can only be written to a plain file", os.fspath(path))
    with whole_file(path) as scratch:
        free = shutil.disk_usage(scratch.parent).free
        if size > free:
            cause = f"the file would take {size / 1e9:,.2f} GB, and {free / 1e9:,.2f} GB is free"
            raise OSError(errno.ENOSPC, cause, os.fspath(path))
        yield scratch
        # A network disk may report that it is full only now.
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())


@contextmanager
def library_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """The netCDF library reports a failed write as a bare RuntimeError, with no cause."""
    try:
        yield
    except RuntimeError as error:
        cause = f"the write failed ({error}); the disk or your quota may be full"
        raise OSError(errno.EIO, cause, os.fspath(path)) from error
