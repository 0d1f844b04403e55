"""The one way in which kernels are compiled. Nothing here changes Numba for other code.

Numba has no public way to place or repair one package's cache, so ``setup.cfg`` caps it at the version last tested.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache, NullCache
from numba.core.runtime import rtsys

# Reordering sums lets LLVM vectorise reductions. The flags that assume no NaN or infinity stay off.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}
_LOCATORS = [each for each in CompileResultCacheImpl._locator_classes if "InTree" not in each.__name__]


@cache
def _announce(remark: str) -> None:
    if sys.stderr is not None:
        print(f"metareg: compiling its solvers, which takes some seconds{remark}.", file=sys.stderr)


class _OutsideThePackage(CompileResultCacheImpl):
    """In NUMBA_CACHE_DIR, or else the user's cache folder.

    pip would not remove files beside the source, and the folder that they keep alive would still import.
    """

    _locator_classes = _LOCATORS


class _DiskCache(FunctionCache):
    """Numba's cache, but quicker to load, and harmless when it is damaged or its disk is full."""

    _impl_class = _OutsideThePackage

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first import all of its compiler, which is a quarter of a short script's time.
        # Machine code that hashes no text needs only the runtime, and a compilation imports the rest for itself.
        rtsys.initialize(target_context)
        try:
            compiled = self._load_overload(sig, target_context)
        except Exception:  # a damaged pickle can raise anything
            compiled = None
            with suppress(OSError):
                self.flush()
        if compiled is None:
            _announce(" and is then cached")
        return compiled

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):  # as above, where the index could not be replaced; or a full disk
            super().save_overload(sig, data)


class _NoCache(NullCache):
    def load_overload(self, sig: Any, target_context: Any) -> None:
        _announce(". To keep them, set NUMBA_CACHE_DIR to a folder that can be written")


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first call, release the GIL, and cache on disk where a folder can be written."""
    dispatcher: Any = numba.njit(nogil=True, fastmath=_FAST_MATH, error_model="numpy")(function)
    try:
        dispatcher._cache = _DiskCache(function)  # as cache=True does with Numba's own class
    except RuntimeError:  # Numba found no writable cache folder
        dispatcher._cache = _NoCache()
    return dispatcher
