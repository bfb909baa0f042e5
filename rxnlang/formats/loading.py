"""Reading and writing a model in the format that its suffix names."""

import os
from pathlib import Path

from rxnlang.formats.files import whole_file
from rxnlang.language import read_file, to_text
from rxnlang.network.network import Network


def load(path: str | os.PathLike[str]) -> Network:
    return read_file(Path(path))


def save(network: Network, path: str | os.PathLike[str]) -> None:
    with whole_file(path) as scratch:
        scratch.write_text(to_text(network), encoding="utf-8")
