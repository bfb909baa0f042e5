"""The master equation of a SmallNetwork on a box, by textbook methods and without rxnlang."""

import itertools

import numpy as np
from scipy import sparse, stats
from scipy.integrate import solve_ivp
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import splu, spsolve


class Box:
    """Each state holds the counts, `k` and whether a `once` has fired. States that `stop` absorb.

    A move out of the box is left out, so `outputs` and `limit` check that its edge stays empty.
    """

    def __init__(self, network, size, stop=None):
        self.network = network
        self.triggered = next((event for event in network.events if event.condition), None)
        self.axes = {x: np.arange(size) for x in network.free}
        self.axes["on"] = np.arange(network.copies + 1)
        self.axes["k"] = np.unique([network.k] + [0.5 for e in network.events if "k =" in e.text])
        self.axes["fired"] = np.arange(2 if self.triggered and self.triggered.once else 1)
        grids = np.meshgrid(*self.axes.values(), indexing="ij")
        self.state = {key: grid.ravel() for key, grid in zip(self.axes, grids, strict=True)}
        self.state["off"] = network.copies - self.state["on"]
        self.size = grids[0].size
        self.edge = sum(self.state[x] >= size - 2 for x in network.free) > 0
        self.going = np.ones(self.size) if stop is None else 1.0 - stop(self.state)
        self.constant, self.timed = (
            self._generator([item for item in network.reactions if bool(item.signal) == timed])
            for timed in (False, True)
        )

    def start(self):
        p = 1.0 * (self.state["k"] == self.network.k) * (self.state["fired"] == 0)
        for x, n in self.network.starts.items():
            p = p * (stats.poisson.pmf(self.state[x], 2) if n == "poisson" else self.state[x] == n)
        if self.triggered:
            holds = self.triggered.condition(self.state)
            p = p * ~holds + self._map(self.triggered) @ (p * holds)
        return p

    def outputs(self, times, p=None):
        network, found = self.network, []
        p = self.start() if p is None else p
        jumps = network.signal.jumps if network.signal else ()
        stops = {0.0, *times, *jumps, *(time for e in network.events for time in e.times)}
        for before, after in itertools.pairwise(sorted(t for t in stops if t <= times[-1])):
            p = self._checked(self._advance(p, before, after))
            # A path stops before or after the events of one instant, and not between them.
            p, stopped = p * self.going, p * (1 - self.going)
            for event in network.events:
                if after in event.times:
                    p = self._then_triggered(self._map(event)) @ p
            p = p + stopped
            found += [self._checked(p)] if after in times else []
        return found

    def limit(self):
        """The steady state, by a few very long implicit steps."""
        step = 1e10 / abs(self.constant.diagonal()).max()
        solve, p = (
            splu(sparse.csc_array(sparse.eye(self.size) - step * self.constant)).solve,
            self.start(),
        )
        for _ in range(8):
            p = solve(p)
            p /= p.sum()
        return self._checked(p)

    def passage(self, hit):
        """The probability of ever stopping in one of these states, and the mean time to."""
        p, moves = self.start(), sparse.csr_array(self.constant)
        leads = dijkstra(moves > 0, indices=np.flatnonzero(hit), min_only=True) < np.inf
        inner = np.flatnonzero(leads & (self.going > 0))
        block, inflow = -moves[inner][:, inner], (hit @ moves)[inner]
        stays = spsolve(block, p[inner]) if inner.size else p[inner]
        probability = p @ hit + inflow @ stays
        weighted = inflow @ spsolve(block, stays) if inner.size else 0.0
        return probability, weighted / probability if probability else np.nan

    def joint(self, p, names):
        """The probabilities as a table, with an axis for each name."""
        counts = [self.state[x] for x in names]
        table = np.zeros([column.max() + 1 for column in counts])
        np.add.at(table, tuple(counts), p)
        return table

    def _checked(self, p):
        if p[self.edge].sum() > 1e-11 or p.sum() < 1 - 1e-10:
            raise OverflowError("the box is too small")
        return p.clip(0)

    def _advance(self, p, before, after):
        if self.network.signal:
            signal, inside = self.network.signal.value, (before + 1e-13, after - 1e-13)
            return solve_ivp(
                lambda t, y: self.constant @ y + signal(np.clip(t, *inside)) * (self.timed @ y),
                (before, after),
                p,
                "DOP853",
                rtol=1e-10,
                atol=1e-14,
                max_step=0.03,
            ).y[:, -1]
        # Uniformization. Over many jumps, the matrix of a short time is squared again and again.
        rate = abs(self.constant.diagonal()).max() + 1
        jump, mean = sparse.eye(self.size) + self.constant / rate, rate * (after - before)
        halvings = int(np.log2(mean)) if mean > 5000 else 0
        term, total, mean = np.eye(self.size) if halvings else p, 0, mean / 2**halvings
        for weight in stats.poisson.pmf(np.arange(int(mean + 12 * mean**0.5 + 20)), mean):
            total, term = total + weight * term, jump @ term
        for _ in range(halvings):
            total = total @ total
            total /= total.sum(0)
        return total @ p if halvings else total

    def _matrix(self, outcomes):
        """From each state (a column), these weights lead to these new values."""
        parts = []
        for values, weight in outcomes:
            new, weights = self.state | values, weight + np.zeros(self.size)
            places = [np.searchsorted(axis, new[key]) for key, axis in self.axes.items()]
            kept = weights > 0
            for place, axis in zip(places, self.axes.values(), strict=True):
                kept = kept & (place < axis.size)
            rows = np.ravel_multi_index(places, [axis.size for axis in self.axes.values()], "clip")
            parts.append((weights[kept], rows[kept], np.flatnonzero(kept)))
        weights, rows, columns = map(np.concatenate, zip(*parts, strict=True))
        return sparse.csr_array((weights, (rows, columns)), (self.size, self.size))

    def _map(self, event):
        mark = {"fired": np.ones(self.size, int)} if event.once else {}
        outcomes = [(values | mark, p) for values, p in event.action(self.state)]
        return self._matrix(outcomes)

    def _then_triggered(self, moves):
        """The same moves, each followed by the event if it makes the condition true."""
        if not self.triggered:
            return moves
        holds = self.triggered.condition(self.state)
        armed = ~holds & (self.state["fired"] == 0)
        turning = sparse.diags_array(1.0 * holds) @ moves @ sparse.diags_array(1.0 * armed)
        return moves - turning + self._map(self.triggered) @ turning

    def _generator(self, reactions):
        state = self.state
        outcomes = [({}, 0.0)] + [
            ({x: state[x] + n for x, n in change.items()}, rate * p)
            for item in reactions
            for rate in [item.rate(state) * self.going]
            for change, p in item.steps
        ]
        moves = self._then_triggered(self._matrix(outcomes))
        return moves - sparse.diags_array(moves.sum(0))


def solved(network, solve, stop=None):
    """The smallest of a few boxes that holds the answer, and what `solve` makes of it."""
    for size in (24, 40, 64):
        try:
            box = Box(network, size, stop)
            return box, solve(box)
        except OverflowError:
            continue
    box = Box(network, 110, stop)
    return box, solve(box)
