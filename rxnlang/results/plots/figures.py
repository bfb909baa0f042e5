"""Figures with a panel for each name, in one style."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rxnlang.support.errors import UnknownNameError, suggest

MOST_PANELS = 12
# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, RED = "#0072B2", "#E69F00", "#D55E00"


class _ShownOnce(Figure):
    """A notebook shows a cell's value, and then again each figure that pyplot still holds."""

    def _repr_html_(self) -> str | None:
        from matplotlib import pyplot

        if "inline" in pyplot.get_backend():
            pyplot.close(self)
        return super()._repr_html_()


def new_figure(panels: int, columns: int | None = None, **grid: Any) -> tuple[Figure, list[Axes]]:
    """A figure and its panels, row by row."""
    from matplotlib import pyplot

    panels = max(panels, 1)
    columns = columns or (panels if panels <= 3 else 2 if panels == 4 else 3)
    rows = math.ceil(panels / columns)
    size = (1.2 + 4.2 * columns, 0.9 + 2.7 * rows)
    figure = pyplot.figure(figsize=size, layout="constrained", FigureClass=_ShownOnce)
    axes = figure.subplots(rows, columns, squeeze=False, **grid)
    for spare in axes.flat[panels:]:
        spare.remove()
    for panel in axes.flat[:panels]:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, list(axes.flat[:panels])


Names = str | Sequence[str] | None
Draw = Callable[[Axes, str], None]


def choose_names(known: Sequence[str], names: str | Sequence[str] | None) -> list[str]:
    """The names asked for, or else as many as fit."""
    if names is None:
        return list(known[:MOST_PANELS])
    chosen = [names] if isinstance(names, str) else list(names)
    for key in chosen:
        if key not in known:
            raise UnknownNameError(f"the result has no '{key}'", suggest(str(key), known))
    return chosen


def finish(figure: Figure, shown: int, known: int) -> Figure:
    """Add one legend for all the panels, and say if some names have none."""
    entries = {
        label: handle
        for panel in figure.axes
        for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    if entries:
        columns = min(len(entries), max(2, round(figure.get_figwidth() / 1.9)))
        figure.legend(
            entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False
        )
    if shown == MOST_PANELS < known:
        figure.suptitle(f"{shown} of {known:,} variables", fontsize="medium")
    return figure


def panel_figure(known: Sequence[str], draw: Draw, names: Names) -> Figure:
    """A panel for each of `names`, or of the first few `known`."""
    chosen = choose_names(known, names)
    figure, panels = new_figure(len(chosen))
    for panel, key in zip(panels, chosen, strict=False):
        panel.set_ylabel(key)
        draw(panel, key)
    return finish(figure, len(chosen), len(known))
