import sys
from types import SimpleNamespace

import pytest

from rxnlang.support import progress as module


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(module, "_QUIET_SECONDS", 0)
    monkeypatch.setenv("RXNLANG_PROGRESS", "1")
    monkeypatch.setenv("TERM", "xterm")


def test_only_the_outermost_work_shows_a_bar(capsys):
    with module.progress("Outer") as outer, module.progress("Inner") as inner:
        inner(0.9)
        outer(0.5)
    output, messages = capsys.readouterr()
    assert not output
    assert "Outer" in messages
    assert "Inner" not in messages


def test_a_notebook_gets_a_bar_that_is_cleared_afterwards(monkeypatch):
    shown = []
    place = SimpleNamespace(update=lambda bundle, raw: shown.append(bundle["text/plain"]))
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace())
    notebook = SimpleNamespace(display=lambda *_, **__: place)
    monkeypatch.setitem(sys.modules, "IPython.display", notebook)
    with module.progress("Simulating") as report:
        report(0.25)
    assert shown == ["Simulating: 25%", ""]
