import io
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rxnlang

MODEL = rxnlang.parse("species m, p; m -> m+1 @ 3; p -> p+1 @ 2")
CLEAN = "time,m,p\n0.5,1,0\n0.5,3,\n2,,4\n"
EXACT = stats.poisson.logpmf([1, 0, 3, 4], [1.5, 1, 1.5, 4]).sum()


@pytest.fixture
def score(tmp_path):
    def scored(text, encoding="utf-8", **options):
        path = tmp_path / "my cells.CSV"
        path.write_bytes(text.encode(encoding))
        return MODEL.log_likelihood(path, **{"time": "time", **options})

    return scored


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", " , "),
        CLEAN.upper(),
        CLEAN.replace("\n", "\n\n,,\n"),
        'Counts of "m" and p, by time\n\n' + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        '"","time","m","p"\n"1",0.5,1.0,0\n"2",0.5,3e0,NA\n"3",2,NaN,"4"',
        'p,note,m,time\n0,a,1,.5\n,"b,\nc",3,0.50\n4,,,2\n,no counts,,\n',
    ],
)
def test_files_as_people_save_them(score, text):
    assert score(text) == pytest.approx(EXACT)


def test_a_single_column_and_a_single_time(score):
    exact = stats.poisson.logpmf([1, 20], 3).sum()
    assert score("m\n1\n\n20\n", time=1) == pytest.approx(exact)
    assert score("RNA count\n1\n20\n", time=1, columns={"m": "RNA count"}) == pytest.approx(exact)


@pytest.mark.parametrize("title", ["count", "Frequency", "n", "number of cells", "n_cells"])
def test_a_histogram_is_not_taken_for_cells(score, title):
    with pytest.raises(ValueError, match=f"looks like a histogram.* '{title}'"):
        score(f"time,m,{title}\n1,0,12\n1,1,30\n2,0,2\n2,1,9\n")
    exact = stats.poisson.logpmf([0, 1, 1], 3).sum()
    assert score(f"time,m,{title}\n1,0,1\n1,1,2\n1,1,2\n") == pytest.approx(exact)


@pytest.mark.parametrize("dtype", ["float64", "Float64", "object", "string", "category"])
def test_dataframes(dtype):
    data = pd.DataFrame({"time": [0.5, 0.5, 2], "m": [1, 3, np.nan], "p": [0, None, 4]})
    assert MODEL.log_likelihood(data.astype(dtype), time="time") == pytest.approx(EXACT)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("title\ntime,m\n\n1,2.5\n", r"line 4 of .*'m' is '2.5', which is not a count"),
        ("time,m\n1,1\n1,-1\n", r"line 3 of .*'-1', which is not a count"),
        ("time,m\n1,lots\n", "'lots', which is not a number"),
        ("time,m\n1,inf\n", "'inf', which is not a number"),
        ('time,m\n1,"1,000"\n', "thousands or a decimal"),
        ("time;m\n1;1.000\n", "thousands or a decimal"),
        ("time,m\n,3\n", "'time' is empty, but a cell with counts needs a time"),
        ("time,m\n-5,3\n", "from 0 on"),
        ("time,m\n1,2,5\n", "not a table.*line 2"),
        ("id,time,m\na,1,2\nb,1,3\nTotal,2,5\n\n", "line 4 .* so this is not a cell"),
        ("id,time,m\na,1,2\nb,1,4\nMean,1,3\nSD,0,1\n", "line 4 .* so this is not a cell"),
        ("id,time,m\na,1,2\nSum:,1,2\nb,2,4\nSum:,2,4\nc,3,1\n", "line 3 .* so this is not a cell"),
        ("time,m,m\n1,2,3\n", "2 columns called 'm'"),
        ("minutes,m\n1,2\n", "no column 'time'. Its columns are: 'minutes', 'm'"),
        ("time,RNA\n1,2\n", "no column named after a species.*'time', 'RNA'"),
        ("a,b\n1,2\n", "Its columns are: 'a', 'b'"),
        ("time,m\n", "no counts"),
        ("", "empty"),
    ],
)
def test_bad_files(score, text, message):
    with pytest.raises(ValueError, match=message):
        score(text)


def test_other_mistakes(score):
    with pytest.raises(ValueError, match="save it as CSV UTF-8"):
        score(CLEAN, "utf-16")
    with pytest.raises(ValueError, match="'RNA' in columns is not a species"):
        score(CLEAN, columns={"RNA": "m"})
    with pytest.raises(ValueError, match=r"row b of the data, 'm' is '0.5'"):
        MODEL.log_likelihood(pd.DataFrame({"m": [1, 0.5]}, ["a", "b"]), time=1)


@pytest.mark.parametrize("title", ["Time", "t", "time (min)", "time_h", "Timepoint"])
def test_times_are_not_pooled_silently(title):
    data = pd.DataFrame({"m": [1, 2], title: [0, 5]})
    for table in (data, data.set_index(title)):
        with pytest.warns(UserWarning, match=re.escape(f"pass time='{title}'")):
            rxnlang.example("telegraph").log_likelihood(table)


def test_an_index_can_hold_times_but_not_counts():
    data = pd.read_csv(io.StringIO(CLEAN))
    for table in (data.set_index("time"), data.set_index(["p", "time"], drop=False)):
        assert MODEL.log_likelihood(table, time="time") == pytest.approx(EXACT)
    with pytest.raises(ValueError, match="no column named after a species"):
        MODEL.log_likelihood(data["m"].value_counts().to_frame(), time=1)
    data.loc["Total"] = data.sum()
    with pytest.raises(ValueError, match=r"row Total .* so this is not a cell"):
        MODEL.log_likelihood(data, time="time")


def test_cells_may_be_of_a_kind_called_total():
    data = pd.DataFrame({"part": ["nuclear", "total"] * 2, "m": [1, 3, 1, 5]})
    model = rxnlang.parse("param k = 1; m -> m+1 @ k; m -> m-1 @ m")
    table = model.fit(data, {"k": (0.1, 10)}, by="part", seed=1)
    assert table["k"].to_dict() == pytest.approx({"nuclear": 1, "total": 4}, rel=1e-3)
    exact = stats.poisson.logpmf([3, 5], 1).sum()
    assert model.log_likelihood(data[1::2]) == pytest.approx(exact)


def test_names_that_differ_only_in_case_are_kept_apart():
    model = rxnlang.parse("species m, M; m -> m+1 @ 1; M -> M+1 @ 5")
    found = model.log_likelihood(pd.DataFrame({"M": [4]}), time=1)
    assert found == pytest.approx(stats.poisson.logpmf(4, 5))
