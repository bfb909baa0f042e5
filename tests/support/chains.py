"""Small Markov chains as arrays, beside their dense generators."""

import numpy as np

from rxnlang.numerics.ctmc.pattern import NO_SINK, TransitionPattern


def pattern_from(size, sources, targets, *, holding=None, blocked=NO_SINK):
    """With two sinks, which are the targets `size` and `size + 1`."""
    sources, targets = np.asarray(sources, np.int32), np.asarray(targets, np.int32)
    inner, exits = np.flatnonzero(targets < size), np.flatnonzero(targets >= size)
    holding = np.ones(size, bool) if holding is None else holding
    sinks = (targets[exits] - size).astype(np.intp)
    return TransitionPattern(size, sources, targets, inner, exits, sinks, 2, holding, blocked)


def random_chain(size, seed, *, blocked=NO_SINK, decades=0):
    """A pattern in which every state reaches all others and the sinks, its rates, and a start."""
    random = np.random.default_rng(seed)
    links = random.random((size, size + 2)) < 2 / size
    links[np.arange(size), np.roll(np.arange(size), 1)] = links[0, size] = links[-1, -1] = True
    np.fill_diagonal(links, False)
    sources, targets = np.nonzero(links)
    rates = random.uniform(0.2, 2, sources.size) * 10 ** (decades * random.random(sources.size))
    start = np.append(random.dirichlet(np.ones(size)), [0.0, 0.0])
    return pattern_from(size, sources, targets, blocked=blocked), rates, start


def dense(pattern, rates):
    """The A of dp/dt = A p, sinks included, for a chain whose states all hold."""
    matrix = np.zeros((pattern.size + 2, pattern.size + 2))
    np.add.at(matrix, (pattern.targets, pattern.sources), rates)
    leaves = (pattern.targets != pattern.size + pattern.blocked) | (pattern.blocked == NO_SINK)
    np.subtract.at(matrix, (pattern.sources, pattern.sources), rates * leaves)
    return matrix


def lattice(shape, births):
    """Independent counts on a box, each born at its rate and dying at 1: states and transitions."""
    states = np.indices(shape).reshape(len(shape), -1).T.astype(np.int64)
    rows, parts = np.arange(len(states)), []
    for axis, birth in enumerate(births):
        counts, stride = states[:, axis], int(np.prod(shape[axis + 1 :]))
        up, down = counts < shape[axis] - 1, counts > 0
        parts.append((rows[up], rows[up] + stride, np.full(up.sum(), float(birth))))
        parts.append((rows[down], rows[down] - stride, counts[down] * 1.0))
    sources, targets, rates = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(sources, kind="stable")
    return states, sources[order].astype(np.int32), targets[order].astype(np.int32), rates[order]
