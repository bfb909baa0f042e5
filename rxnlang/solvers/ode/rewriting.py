"""Small changes to expressions that make them safe to integrate in floating point."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

from rxnlang.expr.nodes import (
    Expr,
    apply,
    as_expr,
    choose,
    fold,
    name,
    names_in,
    substitute,
    total,
    walk,
)
from rxnlang.expr.operations import CONDITIONS, expand_macros
from rxnlang.network.kinetics import is_constant
from rxnlang.network.network import Network
from rxnlang.network.statements import INSTANT

# A difference this small, relative to its terms, may be negative by integration error alone.
_OVERSHOOT = 1e-6


def with_safe_roots(network: Network, expr: Expr, done: dict[Expr, Expr]) -> Expr:
    """Keep a slight overshoot below zero from making a root or a fractional power NaN."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if node.op not in ("sqrt", "pow") or is_constant(network, args[0]):
            return node.with_args(args)
        base = _without_overshoot(network, args[0])
        if node.op == "pow":
            power = args[1]
            if power.op == "number" and power.value.is_integer():
                base = args[0]
            elif power.op != "number":
                base = choose(apply("eq", power, apply("floor", power)), args[0], base)
        return node.with_args([base, *args[1:]])

    return fold(expand_macros(expr), visit, done)


def _without_overshoot(network: Network, base: Expr) -> Expr:
    def visit(node: Expr, args: list[Expr]) -> Expr:
        is_species = node.op == "name" and node.value in network.species_index
        return apply("max", node, 0) if is_species else node.with_args(args)

    clipped = fold(base, visit)
    if all(node.op in ("name", "number", "div") for node in walk((base,))):
        return clipped
    excused = apply("ge", clipped, 0)
    sums = [node for node in (base, *base.args) if node.op == "add"]
    if sums:
        slack = _OVERSHOOT * total(apply("abs", term) for term in sums[0].args)
        excused = apply("or", excused, apply("lt", apply("abs", sums[0]), slack))
    return choose(excused, apply("max", base, 0), base)


def with_instants(network: Network, condition: Expr) -> Expr:
    """A condition in which `==` holds for an instant, and `t > 2` waits until 2 is over."""
    changing = {item.name for item in (*network.species, *network.variables)}

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if node.op not in ("eq", "ne", "lt", "gt") or is_constant(network, node):
            return node.with_args(args)
        left, right = args[::-1] if node.op == "gt" else args
        size = apply("max", apply("abs", left), apply("abs", right))
        if node.op in ("eq", "ne"):
            slack = INSTANT / 4 * size
            equal = apply("and", apply("le", left - right, slack), apply("le", right - left, slack))
            return equal if node.op == "eq" else apply("not", equal)
        if names_in(node) & changing:
            return node.with_args(args)
        return apply("lt", left + 2 * INSTANT * apply("min", size, 1e300), right)

    return fold(expand_macros(condition), visit)


def with_held_switches(rate: Expr, holds: Mapping[Expr, Expr]) -> Expr:
    """The rate with a name for each of these switches, so that it goes on smoothly past them."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if node.op == "mod" and (turns := holds.get(apply("floor", node.args[0] / node.args[1]))):
            return args[0] - args[1] * turns
        return holds.get(node) or node.with_args(args)

    return fold(rate, visit) if holds else rate


def with_ramps(network: Network, switches: Collection[Expr], rtol: float, floor: float) -> Network:
    """The network with these comparisons in its rates spread over a ramp as wide as the tolerance.

    A state that is pushed against a threshold from both sides then slides along it, as in
    Filippov's solution, where the bare comparison would flip without end.
    """
    blended: set[Expr] = set()

    def ramp(node: Expr) -> Expr:
        low, high = node.args if node.op in ("lt", "le") else node.args[::-1]
        width = 10 * rtol * (apply("abs", low) + apply("abs", high)) + floor
        at_threshold = 1 if node.op in ("le", "ge") else 0
        return apply("min", apply("max", (high - low) / width + at_threshold, 0), 1)

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if node in switches:
            result = ramp(node)
        elif node.op == "if" and args[0] in blended:
            return args[0] * args[1] + (1 - args[0]) * args[2]
        elif node.op in CONDITIONS[-3:] and blended.intersection(args):
            both = args[0] * args[-1]
            result = {"and": both, "or": total(args) - both, "not": 1 - args[0]}[node.op]
        else:
            return node.with_args(args)
        blended.add(result)
        return result

    return _with_rates(network, visit)


def roots_in(network: Network, rates: Iterable[Expr]) -> list[Expr]:
    """The powers of products of species whose exponents are constant, and may be under 1."""
    return [
        node
        for node in walk(map(expand_macros, rates))
        if node.op in ("sqrt", "pow")
        and is_constant(network, exponent(node))
        and not names_in(exponent(node)) & network.assigned
        and (exponent(node).op != "number" or 0 < exponent(node).value < 1)
        and all(
            part.op in ("name", "mul", "div") or is_constant(network, part)
            for part in walk(node.args[:1])
        )
    ]


def exponent(root: Expr) -> Expr:
    return root.args[1] if root.op == "pow" else as_expr(0.5)


def with_soft_roots(
    network: Network, roots: Collection[Expr], floors: Mapping[str, float]
) -> Network:
    """The network with these roots made straight lines where a species is under its floor.

    Newton's method cannot settle on their infinite slope at 0.
    """

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if node not in roots:
            return node.with_args(args)
        species = names_in(args[0]) & network.species_index.keys()
        raised = {name(key): apply("max", apply("abs", name(key)), floors[key]) for key in species}
        base = substitute(args[0], raised)
        return args[0] * apply("pow", apply("max", base, 1e-300), exponent(node) - 1)

    return _with_rates(network, visit)


def _with_rates(network: Network, visit: Callable[[Expr, list[Expr]], Expr]) -> Network:
    def rewritten(expr: Expr) -> Expr:
        return fold(expand_macros(network.inline(expr, derived=True)), visit)

    return replace(
        network,
        reactions=tuple(replace(item, rate=rewritten(item.rate)) for item in network.reactions),
        variables=tuple(
            replace(item, rate=item.rate and rewritten(item.rate)) for item in network.variables
        ),
    )
