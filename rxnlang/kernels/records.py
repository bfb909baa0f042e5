"""Mutable records for kernels, each declared once as a class that type checkers can read."""

from typing import Annotated, get_args, get_origin

import numpy as np
from numpy.typing import NDArray

# An array of records. Annotate an element with its class, as in `now: Control = controls[0]`.
Records = NDArray[np.void]

_SCALARS: dict[object, type] = {float: np.float64, int: np.int64, bool: np.bool_}


def record_type(fields: type) -> np.dtype[np.void]:
    """The dtype with a class's annotations as its fields. `Annotated[Floats, n]` is n floats."""
    layout = [
        (key, np.float64, get_args(kind)[1])
        if get_origin(kind) is Annotated
        else (key, _SCALARS[kind])
        for key, kind in fields.__annotations__.items()
    ]
    # Elements of `np.record` have their fields as attributes in plain Python too.
    return np.dtype((np.record, np.dtype(layout, align=True)))
