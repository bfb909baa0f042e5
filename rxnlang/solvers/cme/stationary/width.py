"""About how wide a stationary peak is, so that the first space can be made to fit it."""

import numpy as np

from rxnlang.equations.jumps import drift_and_diffusion
from rxnlang.expr.derivatives import differentiate
from rxnlang.expr.nodes import names_in
from rxnlang.expr.operations import evaluate
from rxnlang.numerics.lyapunov import Lyapunov
from rxnlang.solvers.cme.space.chain import MarkovChain
from rxnlang.support.arrays import Floats
from rxnlang.support.errors import RxnError


def standard_deviations(chain: MarkovChain, point: Floats) -> Floats:
    """Those of small fluctuations about a stable fixed point; 0 where they cannot be had."""
    from scipy.linalg import orth

    index = chain.network.species_index
    values = {**chain.values, **dict(zip(index, point.tolist(), strict=True))}
    jacobian, diffusion = np.zeros((2, len(index), len(index)))
    try:
        for place, term in drift_and_diffusion(chain.network, list(index)).items():
            if len(place) == 2:
                diffusion[place] = diffusion[place[::-1]] = evaluate(term, values)
                continue
            for key in names_in(term) & index.keys():
                jacobian[place[0], index[key]] = evaluate(differentiate(term, key), values)
        # Along a conserved total nothing moves, and nothing restores.
        moving = orth(chain.moves.steps[:, : len(index)].T.astype(np.float64))
        covariance = Lyapunov(moving.T @ jacobian @ moving).solve(-moving.T @ diffusion @ moving)
    except (RxnError, np.linalg.LinAlgError):
        return np.zeros(len(index))
    return np.sqrt(np.nan_to_num((moving @ covariance * moving).sum(axis=1)).clip(0))
