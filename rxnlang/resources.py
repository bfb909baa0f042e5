"""Where the grammar and the example models lie."""

from pathlib import Path
from typing import Literal


def data_folder(name: Literal["grammar", "models"]) -> Path:
    """The folder inside an installed wheel, or else at the top of the checkout."""
    package = Path(__file__).parent
    installed = package / "data" / name
    return installed if installed.is_dir() else package.parent / name
