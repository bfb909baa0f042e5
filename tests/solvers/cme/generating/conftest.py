import pytest


@pytest.fixture(autouse=True)
def representation():
    """Here `cme` makes its own choice."""
