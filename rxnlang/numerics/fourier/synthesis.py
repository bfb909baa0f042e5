"""The inverse transform, for a range of counts."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from rxnlang.support.arrays import Complexes, Floats

# A sequence with only low frequencies is made on a coarse grid, with this many points to its
# shortest wave, and then filled in by polynomials through so many. Their error is under 1e-15.
_OVERSAMPLING, _STENCIL = 32, 14
_LEAST_GAIN, _MOST_GAIN = 8, 1024


def synthesize(spectrum: Complexes, period: int, low: int, high: int) -> Floats:
    """The probabilities of `low` to `high` along the last axis, from E[exp(2πi*k*x/period)].

    The frequencies k that are not given are 0. Counts that differ by a period are not told apart.
    """
    coarse = max(1 << (_OVERSAMPLING * spectrum.shape[-1] - 1).bit_length(), period // _MOST_GAIN)
    gain = period // coarse
    if gain < _LEAST_GAIN:
        whole = fft.irfft(spectrum.conj(), period)
        first = low % period
        if first + high - low < period:
            return whole[..., first : first + high - low + 1]
        return np.roll(whole, -first, axis=-1)[..., : high - low + 1]
    samples = fft.irfft(spectrum.conj(), coarse) / gain
    places = np.arange(low // gain + 1 - _STENCIL // 2, high // gain + 1 + _STENCIL // 2)
    stencils = sliding_window_view(samples.take(places % coarse, axis=-1), _STENCIL, axis=-1)
    fine = (np.ascontiguousarray(stencils) @ _lagrange(gain)).reshape(*spectrum.shape[:-1], -1)
    return fine[..., low % gain : low % gain + high - low + 1]


@cache
def _lagrange(gain: int) -> Floats:
    """The weight of each point of a stencil, at the places between its two middle ones."""
    points, places = np.arange(_STENCIL) + 1 - _STENCIL // 2, np.arange(gain) / gain
    others = [np.delete(points, own)[:, None] for own in range(_STENCIL)]
    pairs = zip(points, others, strict=True)
    return np.array([((places - rest) / (point - rest)).prod(axis=0) for point, rest in pairs])
