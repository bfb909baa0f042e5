"""Reading and writing a model in the format that its suffix names."""

import os
from pathlib import Path

from rxnlang.formats.files import whole_file
from rxnlang.formats.importing import MAX_FILE_BYTES
from rxnlang.language import read_file, to_text
from rxnlang.network.errors import ModelError, UnsupportedError
from rxnlang.network.network import Network

_SBML = (".xml", ".sbml")


def load(path: str | os.PathLike[str]) -> Network:
    """Read a .rxn, SBML (.xml, .sbml) or BioNetGen .net file."""
    file = Path(path)
    suffix = file.suffix.lower()
    try:
        _require_model_file(file)
        if suffix == ".net":
            from rxnlang.formats.bionetgen import read_net

            return read_net(file)
        return read_file(file)
    except OSError as error:
        raise ModelError(f"cannot read {file}: {error.strerror}", "Check the path.") from None


def _require_model_file(file: Path) -> None:
    size = file.stat().st_size
    if file.is_dir():
        raise ModelError(f"{file} is a folder", "Give the path of a model file.")
    if file.suffix.lower() not in (".rxn", ".net", *_SBML):
        raise UnsupportedError(
            f"cannot tell the format of {file} from its suffix",
            "Name it .rxn, .xml or .sbml (SBML), or .net (BioNetGen).",
        )
    if size > MAX_FILE_BYTES:
        raise ModelError(f"{file} is larger than the limit of {MAX_FILE_BYTES // 10**6} MB")


def save(network: Network, path: str | os.PathLike[str]) -> None:
    with whole_file(path) as scratch:
        scratch.write_text(to_text(network), encoding="utf-8")
