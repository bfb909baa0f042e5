"""The attributes that let a result be repeated."""

from typing import Any

from rxnlang.language import to_text
from rxnlang.network.network import Network
from rxnlang.version import __version__


def provenance(network: Network, method: str, **settings: Any) -> dict[str, Any]:
    """`attrs` for a result. Settings that are None are left out, since netCDF cannot hold them."""
    given = {key: value for key, value in settings.items() if value is not None}
    return {"method": method, **given, "model": to_text(network), "version": __version__}
