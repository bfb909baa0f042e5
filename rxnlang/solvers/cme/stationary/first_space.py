"""The space from which a stationary solve grows: about the right one, where that can be told."""

import numpy as np

from rxnlang.equations.jumps import drift_and_diffusion
from rxnlang.expr.derivatives import differentiate
from rxnlang.expr.nodes import names_in
from rxnlang.expr.operations import evaluate
from rxnlang.numerics.lyapunov import Lyapunov
from rxnlang.solvers.cme.space.chain import MarkovChain
from rxnlang.solvers.cme.space.expansion import first_space, spread_space
from rxnlang.solvers.cme.space.states import StateSpace
from rxnlang.solvers.cme.stationary.modes import Modes
from rxnlang.solvers.discontinuities import switches_in
from rxnlang.support.arrays import Floats, States
from rxnlang.support.errors import RxnError

# A single peak is first given this many standard deviations each way.
_DEVIATIONS = 7
# Small fluctuations have no limit as a point loses stability: they are held to this share of it.
_WIDEST = 1 / 3
# From within this many counts of the peak, the start is as good a centre.
_CLOSE = 30
# A reaction goes on at the peak if its rate is above this.
_ACTIVE = 1e-9
# Among the shortest of the moves, enough to span all directions.
_MOVES_TRIED = 1000


def first_stationary_space(
    chain: MarkovChain, modes: Modes, starts: States
) -> tuple[StateSpace, States]:
    """The space, and the start states or else one from which the limit is the same."""
    if covering := modes.cover(starts):
        return covering, starts
    if len(starts) == 1 and modes.points.stable.any():
        point = modes.points.counts[0].clip(chain.bounds.low, chain.bounds.high)
        if (near := _state_near(chain, starts, point)) is not None:
            deviations = np.minimum(_standard_deviations(chain, point), 1 + _WIDEST * point)
            return spread_space(chain, near, _DEVIATIONS * deviations), near
    return first_space(chain, starts), starts


def _state_near(chain: MarkovChain, start: States, point: Floats) -> States | None:
    """A state near the only fixed point, which whole numbers of moves reach from the start.

    If every reaction goes on there, each move can be undone, and the way there has no say.
    """
    rates, point = chain.propensities, np.append(point, [0.0] * chain.has_phase)
    given = {**chain.values, **dict(zip(chain.columns, point, strict=True))}
    if (
        chain.varying
        or (np.abs(point - start[0]) < _CLOSE).all()
        or switches_in(rates, corners=False)
        or not all(evaluate(rate, given) > _ACTIVE for rate in rates)
    ):
        return None
    basis = chain.moves.steps[:0]
    for step in sorted(chain.moves.steps, key=lambda step: np.abs(step).sum())[:_MOVES_TRIED]:
        if np.linalg.matrix_rank(np.vstack([basis, step])) > len(basis):
            basis = np.vstack([basis, step])
    firings = np.linalg.lstsq(basis.T, point - start[0])[0]
    near = start + np.rint(firings).astype(np.int64) @ basis
    return near if (chain.bounds.hold(near) & chain.is_real(near)).all() else None


def _standard_deviations(chain: MarkovChain, point: Floats) -> Floats:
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
