"""Propensities and fluxes, and mass action however it is spelled."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rxnlang.network.expressions import ONE, Expr, fold, name
from rxnlang.network.network import Network, per_structure
from rxnlang.network.parts import Reaction

_MAX_UNROLLED_POWER = 4


class ProductLaw(NamedTuple):
    """`constant` times (species - offset) for each factor. The constant holds only parameters."""

    constant: Expr
    factors: tuple[tuple[str, float], ...]


class RateTable(NamedTuple):
    """Each reaction's rate as `coefficients[coefficient[j]]` times its factors (species - offset).

    Reaction j's factors are at `first[j]:first[j + 1]`. Where `is_product` is false there are none,
    and the coefficient is the whole rate. Large networks need no expression for each reaction.
    """

    coefficients: tuple[Expr, ...]
    coefficient: NDArray[np.int32]
    is_product: NDArray[np.bool_]
    first: NDArray[np.int32]
    species: NDArray[np.int32]
    offset: NDArray[np.float64]


def propensity(network: Network, reaction: Reaction) -> Expr:
    """The inlined rate for whole molecules: `mass_action` gives falling factorials."""
    return _expand_mass_action(network, reaction, discrete=True)


def flux(network: Network, reaction: Reaction) -> Expr:
    """The inlined rate in the ODE: `mass_action` gives powers."""
    return _expand_mass_action(network, reaction, discrete=False)


def _expand_mass_action(network: Network, reaction: Reaction, discrete: bool) -> Expr:
    def visit(node: Expr, args: list[Expr]) -> Expr:
        if node.op != "mass_action":
            return node.with_args(args)
        product = scaled_constant(args, reaction)
        for species, count in reaction.reactants:
            if discrete and count == int(count):
                for offset in range(int(count)):
                    product *= name(species) - offset
            else:
                product *= name(species) ** count
        return product

    return fold(network.inline(reaction.rate), visit)


def scaled_constant(args: list[Expr] | tuple[Expr, ...], reaction: Reaction) -> Expr:
    """The constant of `mass_action` with these operands, for counts."""
    if len(args) == 1:
        return args[0]
    return args[0] * args[1] ** (1 - sum(count for _, count in reaction.reactants))


@per_structure
def _constant_check(network: Network) -> dict[Expr, bool]:
    changing = ("t", *(item.name for item in (*network.species, *network.variables)))
    return {name(key): False for key in changing}


def is_constant(network: Network, expr: Expr) -> bool:
    """Whether an inlined expression holds only numbers and parameters."""
    return fold(
        expr,
        lambda node, args: all(args) and node.op not in ("draw", "mass_action"),
        _constant_check(network),
    )


def product_law(network: Network, rate: Expr) -> ProductLaw | None:
    """An expanded rate as a constant times species, if it is one."""
    constant = ONE
    factors: list[tuple[str, float]] = []
    species = network.species_index
    pending = [rate]
    while pending:
        node = pending.pop()
        args = node.args
        if is_constant(network, node):
            constant *= node
        elif node.op == "name" and node.value in species:
            factors.append((node.value, 0.0))
        elif node.op == "mul" and len(factors) + len(pending) < 64:
            pending.extend(args[::-1])
        elif node.op == "div" and is_constant(network, args[1]):
            constant /= args[1]
            pending.append(args[0])
        elif node.op == "pow" and args[1].value in range(1, _MAX_UNROLLED_POWER + 1):
            pending.extend([args[0]] * int(args[1].value))
        elif [node.op, *(arg.op for arg in args)] == ["add", "name", "number"] and (
            args[0].value in species
        ):
            factors.append((args[0].value, -args[1].value))
        else:
            return None
    return ProductLaw(constant, tuple(factors))


@per_structure
def rate_table(network: Network, discrete: bool) -> RateTable:
    """The propensities (`discrete`) or the fluxes of all reactions, as arrays."""
    index = network.species_index
    coefficients: dict[Expr, int] = {}
    plain_constants: dict[Expr, Expr | None] = {}
    coefficient, is_product, first = [], [], [0]
    species: list[int] = []
    offsets: list[float] = []
    for reaction in network.reactions:
        if reaction.rate not in plain_constants:
            plain_constants[reaction.rate] = _plain_constant(network, reaction.rate)
        constant = plain_constants[reaction.rate]
        if constant and all(count in (1, 2, 3) for _, count in reaction.reactants):
            is_product.append(True)
            for key, count in reaction.reactants:
                for offset in range(int(count)):
                    species.append(index[key])
                    offsets.append(offset if discrete else 0)
        else:
            rate = _expand_mass_action(network, reaction, discrete)
            law = product_law(network, rate)
            is_product.append(law is not None)
            constant, factors = law or (rate, ())
            species.extend(index[key] for key, _ in factors)
            offsets.extend(offset for _, offset in factors)
        coefficient.append(coefficients.setdefault(constant, len(coefficients)))
        first.append(len(species))
    return RateTable(
        tuple(coefficients),
        np.array(coefficient, np.int32),
        np.array(is_product, np.bool_),
        np.array(first, np.int32),
        np.array(species, np.int32),
        np.array(offsets, np.float64),
    )


def _plain_constant(network: Network, rate: Expr) -> Expr | None:
    """The k of a rate that is just `mass_action(k)`."""
    if rate.op != "mass_action" or len(rate.args) > 1:
        return None
    constant = network.inline(rate.args[0])
    return constant if is_constant(network, constant) else None
