"""Names for the types of array that the layers pass to each other."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Complexes = NDArray[np.complex128]
Flags = NDArray[np.bool_]
Integers = NDArray[np.int64]
# Positions are what NumPy indexes by; indices take half the room, for long tables.
Positions = NDArray[np.intp]
Indices = NDArray[np.int32]
# A row for each state, and a column for each count.
States = NDArray[np.int64]
