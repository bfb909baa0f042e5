"""Generated source becomes a function that numba can compile and cache."""

import hashlib
import sys
import threading
from types import ModuleType

_loading = threading.Lock()


def load_module(source: str) -> ModuleType:
    """The module with this source. numba finds a cached kernel's module by its name."""
    name = f"rxnlang_kernel_{hashlib.sha256(source.encode()).hexdigest()[:24]}"
    with _loading:
        if name not in sys.modules:
            module = ModuleType(name)
            exec(compile(source, f"<{name}>", "exec"), vars(module))
            sys.modules[name] = module
        return sys.modules[name]
