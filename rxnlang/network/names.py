"""Names for what is added beside a model's own."""

from collections.abc import Collection


def free_name(wanted: str, taken: Collection[str]) -> str:
    """The wanted name, with underscores added while the model has that name itself."""
    while wanted in taken:
        wanted += "_"
    return wanted
