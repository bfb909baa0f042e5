"""The fitted distributions beside the data's."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rxnlang.inference.cells import MISSING, Cells
from rxnlang.support.arrays import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_PANELS = 24


def histograms(
    cells: Cells, names: Sequence[str], probabilities: Callable[[Cells], Floats]
) -> pd.DataFrame:
    """`probabilities` gives that of each kind of cell that it is asked about."""
    tables = []
    for column, name in enumerate(names):
        seen = cells.counts[:, column] != MISSING
        shape = int(cells.moments.max()) + 1, int(1.1 * cells.counts[:, column].max()) + 3
        observed = np.zeros(shape, np.int64)
        np.add.at(
            observed,
            (cells.moments[seen], cells.counts[seen, column]),
            cells.weights[seen].astype(int),
        )
        moments, counts = np.indices(shape).reshape(2, -1)
        every = np.full((counts.size, cells.counts.shape[1]), MISSING)
        every[:, column] = counts
        expected = probabilities(Cells(every, np.ones(counts.size), moments, cells.times))
        totals = observed.sum(axis=1)[moments]
        table: dict[str, object] = {} if cells.times is None else {"time": cells.times[moments]}
        table |= {"name": name, "count": counts, "observed": observed.ravel()}
        tables.append(pd.DataFrame(table).assign(expected=totals * expected)[totals > 0])
    return pd.concat(tables, ignore_index=True)


def plot_histograms(table: pd.DataFrame, names: str | Sequence[str] | None) -> "Figure":
    from rxnlang.results.plots.figures import choose_names, finish, new_figure

    if names is not None:
        table = table[table["name"].isin(choose_names(list(table["name"].unique()), names))]
    groups = list(table.groupby(["name", "time"] if "time" in table else ["name"], sort=False))
    shown = np.linspace(0, len(groups) - 1, min(len(groups), _MOST_PANELS)).round().astype(int)
    figure, panels = new_figure(shown.size, 4 if shown.size > 9 else None)
    for panel, position in zip(panels, shown, strict=True):
        (name, *time), rows = groups[position]
        _draw(panel, rows)
        when = f"t = {time[0]:g}" if time else "steady state"
        panel.set_title(f"{when}, {rows['observed'].sum():,} cells", fontsize="medium")
        panel.set(xlabel=name, ylabel="share of cells")
    if shown.size < len(groups):
        figure.suptitle(f"{shown.size} of {len(groups):,} histograms", fontsize="medium")
    return finish(figure, 1, 1)


def _draw(panel: "Axes", rows: pd.DataFrame) -> None:
    """Both in the same bins, of a whole number of counts, so that neither shows false ripples."""
    from matplotlib.ticker import MaxNLocator

    from rxnlang.results.plots.figures import BLUE, RED

    cells = rows["observed"].sum()
    rows = rows[rows["count"] <= 1.1 * rows["count"][rows["observed"] > 0].max() + 2]
    width = math.ceil(len(rows) / max(20, 2 * math.sqrt(cells)))
    bins = rows.groupby(rows["count"] // width)[["observed", "expected"]].sum() / (cells * width)
    edges = np.arange(len(bins) + 1) * width - 0.5
    panel.stairs(bins["observed"], edges, fill=True, color=BLUE, alpha=0.35, label="data")
    panel.stairs(bins["expected"], edges, baseline=None, color=RED, linewidth=1.5, label="fit")
    panel.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
