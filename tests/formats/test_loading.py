import sys

import pytest

import rxnlang

MODEL = "param k = 2; species m = 3; 0 <-> m @ k, m"


@pytest.mark.parametrize("file", ["a model.rxn", "M.RXN", "m.xml", "m.XML", "m.Sbml"])
def test_the_suffix_names_the_format_in_any_case(tmp_path, file):
    rxnlang.parse(MODEL).save(tmp_path / file)
    assert (tmp_path / file).read_text().startswith("<?xml") == ("rxn" not in file.lower())
    model = rxnlang.load(str(tmp_path / file))
    assert (model.species, model.parameters["k"]) == ({"m": 3}, 2)


def test_paths_that_hold_no_model(tmp_path):
    (tmp_path / "folder.rxn").mkdir()
    (tmp_path / "model.txt").write_text(MODEL)
    with (tmp_path / "huge.net").open("wb") as huge:
        huge.truncate(101_000_000)
    for file, message in {
        "missing.rxn": "cannot read .*missing.rxn: No such file",
        "folder.rxn": "is a folder",
        "model.txt": "cannot tell the format",
        "huge.net": "limit of 100 MB",
    }.items():
        with pytest.raises(rxnlang.RxnError, match=message):
            rxnlang.load(tmp_path / file)


@pytest.mark.parametrize("file", ["m.net", "m.txt", "m"])
def test_other_formats_are_not_written(tmp_path, file):
    with pytest.raises(rxnlang.UnsupportedError, match=r"End the name with \.rxn"):
        rxnlang.parse(MODEL).save(tmp_path / file)
    assert not list(tmp_path.iterdir())


def test_only_reading_sbml_needs_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "libsbml", None)
    rxnlang.parse(MODEL).save(tmp_path / "m.xml")
    with pytest.raises(rxnlang.UnsupportedError, match="pip install python-libsbml"):
        rxnlang.load(tmp_path / "m.xml")


@pytest.mark.parametrize(
    ("file", "scale", "error"),
    [
        ("m.xml", 0, ValueError),
        ("m.xml", float("nan"), ValueError),
        ("m.xml", "10", TypeError),
        ("m.rxn", 10, ValueError),
    ],
)
def test_a_bad_scale(tmp_path, file, scale, error):
    rxnlang.parse(MODEL).save(tmp_path / file)
    with pytest.raises(error, match="scale"):
        rxnlang.load(tmp_path / file, scale=scale)
