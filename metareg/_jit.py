"""The one way in which kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba

# Reordering sums lets LLVM vectorise reductions. The flags that assume no NaN or infinity stay off.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first call, release the GIL, and cache on disk where a folder can be written."""
    options: dict[str, Any] = {"nogil": True, "fastmath": _FAST_MATH, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Numba found no writable cache folder
        return numba.njit(**options)(function)
