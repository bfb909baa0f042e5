"""Which amounts must be followed far below their tolerance, since they could multiply again."""

import numpy as np
from numpy.typing import NDArray

from rxnlang.expr.nodes import ZERO, Expr, fold
from rxnlang.solvers.ode.course import Course
from rxnlang.solvers.ode.equations import Equations
from rxnlang.support.errors import SimulationError

Flags = NDArray[np.bool_]

# Growth by fewer factors of e than this cannot bring a lost amount back into sight.
_LEAST_RETURN = 14.0
_MOST_FOR_EIGENVALUES = 500


def worth_following(equations: Equations, faded: Flags) -> Flags:
    """Of the entries that have faded, all or none, by whether some help to make themselves.

    A variable that is small only because its terms cancel is left out, as mere rounding noise.
    """
    if not faded.any():
        return faded
    small = {equations.names[k] for k in np.flatnonzero(faded)}
    for variable in equations.network.variables:
        if variable.name in small:
            rate = equations.prepared(variable.rate or ZERO)
            faded[equations.index[variable.name]] = _vanishes_with(rate, small)
    sums, rows, columns, _ = equations.jacobian
    gains = sums.targets[sums.weights > 0]
    makers, made, looped = columns[gains], rows[gains], faded
    while True:
        fed = looped & (np.bincount(made, looped[makers], equations.size) > 0)
        if (fed == looped).all():
            return faded & fed.any()
        looped = fed


def require_no_return(course: Course, faded: Flags) -> None:
    """Refuse a course that ends with amounts that it could not follow, and that are multiplying."""
    system, until = course.system, course.times[-1]
    lost = np.flatnonzero(faded)
    if not 0 < lost.size <= _MOST_FOR_EIGENVALUES:
        return
    system.release()
    system.enter(0.0, np.inf)
    slopes = system.jacobian(course.states[-1], until)[np.ix_(lost, lost)]
    rates, modes = np.linalg.eig(slopes)
    fastest = rates.real.argmax()
    worst = lost[np.abs(modes[:, fastest]).argmax()]
    if rates[fastest].real * until > _LEAST_RETURN - np.log(course.depths[worst]):
        key = system.equations.names[worst]
        raise SimulationError(
            f"'{key}' falls too close to 0 to be followed, and then grows again",
            "Far below one molecule it would have died out: use simulate(), or add an event such "
            f"as `when {key} < 1e-6: {key} = 0`. Giving atol accepts the loss.",
            system.equations.network.quantities[key].span,
        )


def _vanishes_with(rate: Expr, small: set[str]) -> bool:
    def visit(node: Expr, args: list[bool]) -> bool:
        if node.op == "name":
            return node.value in small
        if node.op in ("add", "if", "min", "max"):
            return all(args[node.op == "if" :])
        if node.op in ("neg", "div", "pow", "sqrt"):
            return args[0]
        return node is ZERO or (node.op == "mul" and any(args))

    return fold(rate, visit)
