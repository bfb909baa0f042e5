"""Random numbers for one run, made in batches so that vector instructions can make them.

A batch has its own streams, seeded from the run's. Each of its entries is three uniform draws and
one exponential draw.
"""

import numpy as np

from rxnlang.kernels.compiling import helper, inlined
from rxnlang.kernels.random import bits_of, minus_log, start_stream, uniform
from rxnlang.support.arrays import Floats

_ENTRIES = 32
# Rows 0 to 3 hold the streams' words.
_FIRST, _SECOND, _THIRD, _WAIT, _USED = (row * _ENTRIES for row in range(4, 9))
BATCH_SIZE = _USED + 1


@helper
def start_batches(batch: Floats, r: Floats) -> None:
    seed = np.int64(bits_of(uniform(r)) ^ bits_of(r[0]))
    for entry in range(_ENTRIES):
        start_stream(batch[entry::_ENTRIES], seed, entry)
    batch[_USED] = _ENTRIES


@helper
def _refill(batch: Floats) -> None:
    for entry in range(_ENTRIES):
        batch[_FIRST + entry] = uniform(batch, entry, _ENTRIES)
        batch[_SECOND + entry] = uniform(batch, entry, _ENTRIES)
        batch[_THIRD + entry] = uniform(batch, entry, _ENTRIES)
        batch[_WAIT + entry] = uniform(batch, entry, _ENTRIES)
    for entry in range(_ENTRIES):
        batch[_WAIT + entry] = minus_log(batch[_WAIT + entry])


@inlined
def next_draws(batch: Floats) -> tuple[float, float, float, float]:
    entry = int(batch[_USED]) & (_ENTRIES - 1)
    if entry == 0:
        _refill(batch)
    batch[_USED] = entry + 1
    return (
        batch[_FIRST + entry],
        batch[_SECOND + entry],
        batch[_THIRD + entry],
        batch[_WAIT + entry],
    )
