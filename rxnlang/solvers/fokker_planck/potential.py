"""The effective potential of one species."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from rxnlang.equations.jumps import drift_and_diffusion
from rxnlang.expr.nodes import ZERO, name, substitute
from rxnlang.expr.operations import evaluate
from rxnlang.network.network import Network
from rxnlang.results.distribution import Snapshot
from rxnlang.solvers.fokker_planck.domain import Domain


def potential_on(network: Network, domain: Domain, snapshots: Sequence[Snapshot]) -> xr.DataArray:
    """-2 times the integral of drift over diffusion, across the lattice; 0 at its lowest.

    It is infinite beyond a point where the diffusion ends.
    """
    (key,) = domain.free
    column = network.species_index[key]
    grids = {id(snapshot.states): snapshot.states[:, column] for snapshot in snapshots}
    counts = np.unique(np.concatenate(list(grids.values())))
    gaps = np.diff(counts)
    # Gauss's points lie between the nodes, where the diffusion may be zero.
    offsets, weights = np.polynomial.legendre.leggauss(3)
    points = counts[:-1, None] + gaps[:, None] * (offsets + 1) / 2
    terms = drift_and_diffusion(network, domain.free)
    by_free = {name(species): count for species, count in domain.counts.items()}
    values = {**network.values(), key: points}
    drift, diffusion = (
        np.broadcast_to(evaluate(substitute(terms.get(k, ZERO), by_free), values), points.shape)
        for k in ((0,), (0, 0))
    )
    with np.errstate(all="ignore"):
        rises = -gaps * (np.where(diffusion > 0, drift / diffusion, np.nan) @ weights)
    last = snapshots[-1]
    peak = np.searchsorted(counts, last.states[last.probabilities.argmax(), column])
    below, above = -np.cumsum(rises[:peak][::-1])[::-1], np.cumsum(rises[peak:])
    heights = np.nan_to_num(np.concatenate([below, [0.0], above]), nan=np.inf)
    return xr.DataArray(heights - heights.min(), {key: counts}, key, "potential")
