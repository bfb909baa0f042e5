"""Public test data that is kept outside the repository."""

import os
from pathlib import Path

import pytest

_BESIDE_CHECKOUT = Path(__file__).parents[3] / "shared" / "reference"
REFERENCE = Path(os.environ.get("RXNLANG_REFERENCE", _BESIDE_CHECKOUT))

needs_reference = pytest.mark.skipif(
    not REFERENCE.is_dir(),
    reason="the public reference data is absent; set RXNLANG_REFERENCE to its folder",
)
