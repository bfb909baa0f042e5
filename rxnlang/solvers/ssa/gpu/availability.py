"""Says what is missing when the GPU cannot be used. The other GPU modules import only after it."""

from functools import cache
from importlib.util import find_spec

from rxnlang.support.errors import UnsupportedError


@cache
def require_gpu() -> None:
    install = "Install rxnlang's `cuda` extra, or run: pip install 'numba-cuda[cu12]' 'numpy<2.5'"
    if find_spec("numba_cuda") is None:
        raise UnsupportedError('device="cuda" needs numba-cuda, which is not installed', install)
    try:
        from numba import cuda
    except (ImportError, AttributeError) as error:
        raise UnsupportedError(f"numba-cuda does not load: {error}", install) from error
    try:
        cuda.current_context()
    except Exception as error:
        # The driver's bindings have many kinds of error, with no common base.
        raise UnsupportedError(
            'device="cuda" needs an NVIDIA GPU and its driver, and none can be used: '
            + " ".join(str(error).split()),
            "See that `nvidia-smi` lists a GPU and that CUDA_VISIBLE_DEVICES does not hide it, "
            'or use device="cpu".',
        ) from error
    if not cuda.is_available():
        raise UnsupportedError('device="cuda" needs the CUDA compiler, which is missing', install)
