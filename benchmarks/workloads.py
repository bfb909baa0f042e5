"""Timing an ensemble per firing, and giving the same model to rebop."""

from collections import Counter
from dataclasses import replace

import numpy as np

import rxnlang
from benchmarks.harness import best_time
from rxnlang.expr.nodes import ONE, ZERO, name, number, substitute
from rxnlang.expr.operations import evaluate, expand_macros
from rxnlang.language import expr_to_text
from rxnlang.network.kinetics import product_law, propensity
from rxnlang.network.statements import Quantity


def count_firings(model, until, runs, **options):
    """The firings in all the runs of seed 1, by adding a species that each reaction makes."""
    network = model._network
    reactions = [
        replace(reaction, updates=(*reaction.updates, ("firings", ONE)))
        if reaction.updates
        else replace(reaction, products=(*reaction.products, ("firings", 1.0)))
        for reaction in network.reactions
    ]
    species = (*network.species, Quantity("firings", ZERO))
    counting = rxnlang.Model(replace(network, species=species, reactions=tuple(reactions)))
    return int(counting.simulate([until], runs, seed=1, record="firings", **options).firings.sum())


def seconds_for(model, times, runs, threads=1, **options):
    """The public call's time, recording everything, once any kernel is compiled."""

    def job():
        return model.simulate(times, runs, seed=1, threads=threads, **options)

    best_time(job, repeats=1)
    # Short jobs stay on tables until they have together taken as long as a compile would.
    for _ in range(4):
        best_time(job, repeats=1, patience=0)
    return best_time(job, repeats=5)


def our_nanoseconds(model, until, runs, points=101, **options):
    """The time per firing, and the firings per run."""
    firings = count_firings(model, until, runs, **options)
    seconds = seconds_for(model, np.linspace(0, until, points), runs, **options)
    return 1e9 * seconds / firings, firings / runs


def rebop_nanoseconds(model, until, runs, points, firings_per_run):
    """rebop's core without its xarray wrapper, in the faster of its dense and sparse modes."""
    import rebop

    network = model._network
    values = network.values()
    numbers = {name(item.name): number(values[item.name]) for item in network.parameters}
    peer = rebop.Gillespie()
    for reaction in network.reactions:
        rate = substitute(propensity(network, reaction), numbers)
        change = Counter({key: int(step.value) for key, step in reaction.change.items()})
        law = product_law(network, rate)
        if law:
            used = Counter(key for key, _ in law.factors)
            constant = float(evaluate(law.constant, values))
        else:
            used, constant = -change, expr_to_text(expand_macros(rate))
        made = Counter({key: used[key] + change[key] for key in {*used, *change}})
        peer.add_reaction(constant, list(used.elements()), list(made.elements()))
    peer.gillespie.set_init({key: int(count) for key, count in model.species.items()})

    def job(sparse):
        return [peer.gillespie.run(until, points - 1, {}, seed, sparse) for seed in range(runs)]

    seconds = min(best_time(lambda sparse=sparse: job(sparse)) for sparse in (False, True))
    _check_same_means(model, until, job(False))
    return 1e9 * seconds / (runs * firings_per_run)


def _check_same_means(model, until, results):
    ours = model.statistics([until], max(len(results), 200), seed=2)
    for key in model.species:
        theirs = np.mean([counts[key][-1] for _, counts in results])
        error = float(ours.std(key)[0]) * (2 / len(results)) ** 0.5
        assert abs(theirs - float(ours.mean(key)[0])) <= 6 * error + 0.5, f"{key} differs"
