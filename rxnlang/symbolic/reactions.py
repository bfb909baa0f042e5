"""A reaction as users see it."""

from typing import Any

from rxnlang.expr.nodes import Expr
from rxnlang.language import reaction_to_text
from rxnlang.network.kinetics import propensity
from rxnlang.network.network import Network
from rxnlang.network.statements import Reaction


class ReactionView:
    """Formulas are made when they are asked for, so a large network lists its reactions at once."""

    def __init__(self, network: Network, reaction: Reaction) -> None:
        self._network, self._reaction = network, reaction

    @property
    def label(self) -> str | None:
        return self._reaction.label

    @property
    def change(self) -> dict[str, Any]:
        """What one firing adds to each species that it changes: a number, or a sympy formula."""
        steps = self._reaction.change.items()
        return {key: _number_or_formula(self._network.inline(step)) for key, step in steps}

    @property
    def propensity(self) -> Any:
        """The sympy formula for the firings per unit of time."""
        from rxnlang.symbolic.convert import to_sympy

        return to_sympy(propensity(self._network, self._reaction))

    def __repr__(self) -> str:
        return reaction_to_text(self._reaction)


def _number_or_formula(step: Expr) -> Any:
    if step.op == "number":
        return int(step.value) if step.value.is_integer() else step.value
    from rxnlang.symbolic.convert import to_sympy

    return to_sympy(step)
