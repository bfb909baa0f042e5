import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rxnlang

MODEL = rxnlang.parse("param k = 9; m -> m+1 @ k; m -> m-1 @ m")


def cells(count, times, followed, seed=0):
    """Births and deaths from m = 0, drawn step by step or afresh for each time."""
    random, m, rows = np.random.default_rng(seed), np.zeros(count, int), []
    for before, time in zip([0, *times], times, strict=False):
        kept = np.exp(before - time) if followed else np.exp(-time)
        m = random.binomial(m * followed, kept) + random.poisson(9 * (1 - kept), count)
        rows.append(pd.DataFrame({"run": range(count), "time": time, "m": m}))
    return pd.concat(rows, ignore_index=True)


def exact(table):
    return stats.poisson.logpmf(table["m"], -9 * np.expm1(-table["time"])).sum()


PATHS = cells(40, [1, 1.3, 1.6, 1.9, 2.2], True)


@pytest.mark.parametrize("title", ["run", "Cell ID", "cell_number", "TrackID", "well"])
def test_paths_are_refused_and_the_remedy_works(title):
    table = PATHS.rename(columns={"run": title}).sample(frac=1, random_state=1)
    for data in (table, table.set_index([title, "time"])):
        with pytest.raises(ValueError, match=rf"same '{title}'.*groupby\('{title}'\).sample\(1\)"):
            MODEL.log_likelihood(data, time="time")
    kept = table.groupby(title).sample(1, random_state=1)
    assert MODEL.log_likelihood(kept, time="time") == pytest.approx(exact(kept))


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (PATHS, {}),
        (PATHS, {"time": 2}),
        (PATHS, {"time": "time", "by": "run"}),
        (PATHS[PATHS["run"] == 3], {"time": "time"}),
        (PATHS[PATHS["run"] < 3], {"time": "time"}),
        (PATHS.assign(dish=PATHS["run"] // 20, run=PATHS["run"] % 20), {"time": "time"}),
        (pd.concat([PATHS.assign(gene=key) for key in "ab"]), {"time": "time", "by": "gene"}),
    ],
)
def test_paths_however_they_are_fitted(table, options):
    with pytest.raises(ValueError, match="same 'run' at several times"):
        MODEL.fit(table, {"k": (1, 30)}, **options)


def test_paths_in_a_file(tmp_path):
    PATHS.to_csv(tmp_path / "paths.csv", index=False)
    with pytest.raises(ValueError, match=r"are correlated \(0.[5-8]"):
        MODEL.log_likelihood(tmp_path / "paths.csv", time="time")


@pytest.mark.parametrize("seed", range(5))
def test_snapshots_may_share_their_labels(seed):
    """Each of these is refused by chance once in 1,000 seeds."""
    table = cells(60, [1, 1.3, 1.6], False, seed)
    assert MODEL.log_likelihood(table, time="time") == pytest.approx(exact(table))


@pytest.mark.parametrize(
    "table",
    [
        PATHS[PATHS["time"] == 1.3],
        cells(5, [0, 2], True),
        cells(3, [1, 2], False).assign(run=range(6)),
        cells(3, [1, 2], False).drop(columns="run"),
        # Two batches that differ are not two cells.
        cells(90, [1, 2], False).eval("run = run // 45").eval("m = m + 5*run"),
    ],
)
def test_rows_that_are_different_cells(table):
    assert MODEL.log_likelihood(table, time="time") == pytest.approx(exact(table))


def test_a_column_of_times_is_not_overruled_silently():
    with pytest.warns(UserWarning, match="at t = 2, though their times differ"):
        MODEL.log_likelihood(pd.DataFrame({"time": [1, 2], "m": [3, 4]}), time=2)
