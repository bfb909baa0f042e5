"""Newton's method and linear stability, within the totals that the start conserves."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rxnlang.equations.conservation import conservation
from rxnlang.solvers.ode.sums import Positions
from rxnlang.solvers.ode.system import System
from rxnlang.support.arrays import Floats

# A real part this small beside the fastest rate cannot be told from zero.
_NEUTRAL = 1e-13
# Past this size a sparse LU is quicker, unless it fills in.
_MOST_DENSE = 200


class Linearisation(NamedTuple):
    """Deviations of the `free` entries obey `jacobian`; `link` turns them into the whole state.

    `slopes` are the free entries' rows of the whole Jacobian.
    """

    free: Positions
    link: Floats
    jacobian: Floats
    slopes: Floats

    def leading(self) -> complex:
        """The eigenvalue with the greatest real part, which is 0 if only rounding is left of it."""
        if not self.free.size:
            return complex(-np.inf)
        eigenvalues = np.linalg.eigvals(self.jacobian)
        leading = eigenvalues[eigenvalues.real.argmax()]
        is_neutral = abs(leading.real) <= _NEUTRAL * np.abs(self.jacobian).max()
        return complex(0.0 if is_neutral else leading.real, abs(leading.imag))


class Balance:
    """The equations of a fixed point: each conservation law replaces one species' rate."""

    def __init__(self, system: System) -> None:
        self.system = system
        laws = conservation(system.equations.network).laws
        self.dependent = np.array(list(laws), np.int64)
        self.laws = np.zeros((len(laws), system.size))
        for row, weights in zip(self.laws, laws.values(), strict=True):
            row[list(weights)] = list(map(float, weights.values()))
        self.totals = self.laws @ system.start
        system.enter(0.0, np.inf)

    def correction(self, state: Floats, horizon: float | Floats = np.inf) -> Floats:
        """Newton's step, or NaN, from a state or from each row of states.

        With a `horizon` it is an implicit Euler step of that length, which is defined on a line of
        fixed points too.
        """
        size, residual = state.shape[-1], -self.system.derivative(state, 0.0)
        if self.dependent.size:
            residual[..., self.dependent] = self.totals - state @ self.laws.T
        if size > _MOST_DENSE and self.system.equations.layout:
            rows = state.reshape(-1, size), residual.reshape(-1, size)
            horizons = np.broadcast_to(horizon, (len(rows[0]), 1))
            return np.array(list(map(self._sparse_step, *rows, horizons))).reshape(state.shape)
        matrix = self.system.jacobian(state, 0.0)
        matrix.reshape(*state.shape[:-1], size * size)[..., :: size + 1] -= 1 / horizon
        if self.dependent.size:
            matrix[..., self.dependent, :] = self.laws
        sizes = (np.abs(matrix) @ np.ones(size) + 1e-300)[..., None]
        matrix, residual = matrix / sizes, residual[..., None] / sizes
        try:
            steps: Any = np.linalg.solve(matrix, residual)
        except np.linalg.LinAlgError:
            is_singular = np.linalg.slogdet(matrix).sign == 0
            matrix[is_singular], residual[is_singular] = np.eye(size), np.nan
            steps = np.linalg.solve(matrix, residual)
        return steps[..., 0]

    def _sparse_step(self, state: Floats, residual: Floats, horizon: Floats) -> Floats:
        from scipy.sparse import csc_array
        from scipy.sparse.linalg import splu

        _, rows, columns, _ = self.system.equations.jacobian
        slopes = self.system.slopes(state, 0.0) - (rows == columns) / horizon
        kept, (law, member) = ~np.isin(rows, self.dependent), self.laws.nonzero()
        rows, columns = np.append(rows[kept], self.dependent[law]), np.append(columns[kept], member)
        entries = np.append(slopes[kept], self.laws[law, member])
        sizes = np.bincount(rows, np.abs(entries)) + 1e-300
        try:
            return splu(csc_array((entries / sizes[rows], (rows, columns)))).solve(residual / sizes)
        except RuntimeError:
            return np.full(len(state), np.nan)

    def rounding(self, state: Floats) -> Floats:
        """How far rounding may move each amount that is what remains of a larger total."""
        shares = np.abs(self.laws)
        return 1e-14 * (np.abs(state) @ shares.T @ (shares > 0))

    def linearised(self, state: Floats, present: NDArray[np.bool_] | None = None) -> Linearisation:
        """Only species that are `present` may deviate. Each law fixes its most abundant member,
        so that no small variance is found as a difference of large ones."""
        is_free = np.ones(len(state), np.bool_) if present is None else present.copy()
        laws, link = self.laws * is_free, np.eye(len(state))
        fixed = {}
        for row, law in enumerate(laws):
            involved = np.abs(law) > 1e-9
            if involved.any():
                member = fixed[row] = int(np.argmax(np.where(involved, np.abs(state), -1.0)))
                pivot = law / law[member]
                laws -= np.outer(laws[:, member], pivot)
                laws[row], is_free[member] = pivot, False
        for row, member in fixed.items():
            link[member] = -laws[row]
        (free,) = is_free.nonzero()
        # Just above zero, a root's slope is large and not infinite.
        slopes = self.system.jacobian(np.where(state == 0, 1e-150, state), 0.0).take(free, 0)
        link = link.take(free, 1)
        return Linearisation(free, link, slopes @ link, slopes)
