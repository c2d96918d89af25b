"""How functions are compiled with Numba, and the few machine operations that they need.

Compiled code allocates nothing: its caller passes the buffers. That spares reference counting,
which is slow. Every index is checked, except in `unchecked` functions.
"""

import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
import xxhash
from numba import extending
from numba.core import caching

F = TypeVar("F", bound=Callable[..., Any])

# These parts of Numba have no type annotations.
_types: Any = numba.types
_extending: Any = extending
_caching: Any = caching
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def _fingerprint() -> str:
    package = Path(__file__).parent
    # What compiled code imports. Numba's cache notices a change only in a function's own file.
    files = [Path(__file__), *package.glob("mail/*.py"), *package.glob("classify/*.py")]
    return xxhash.xxh32_hexdigest(b"".join(file.read_bytes() for file in sorted(files)))


_FINGERPRINT = _fingerprint()


class _Cache(_caching.FunctionCache):  # type: ignore[misc]
    """Numba's cache, but a damaged file or a full disk costs only time."""

    def load_overload(self, sig: object, target_context: Any) -> Any:
        # Numba would first get ready to compile, which takes 0.3 seconds.
        target_context.refresh = lambda: None
        try:
            if loaded := super().load_overload(sig, target_context):
                return loaded
        except (EOFError, pickle.UnpicklingError):
            with suppress(OSError):
                self.flush()
        finally:
            del target_context.refresh
        _explain_the_wait()
        return None

    def save_overload(self, sig: object, data: object) -> None:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            super().save_overload(sig, data)


@cache
def _explain_the_wait() -> None:
    if sys.stderr and sys.stderr.isatty():
        print("filterd: compiling for this machine, once; allow 20 seconds", file=sys.stderr)


def _entry(function: F, nogil: bool) -> F:
    function.__qualname__ += f"_{_FINGERPRINT}"  # the cache goes by this name
    dispatcher: Any = numba.njit(nogil=nogil, boundscheck=True, **_OPTIONS)(function)
    dispatcher._cache = _Cache(function)
    return cast(F, dispatcher)


def compiled(function: F) -> F:
    """For a short call from Python. It keeps the interpreter lock, so it may use shared scratch."""
    return _entry(function, nogil=False)


def compiled_long(function: F) -> F:
    """For a call from Python whose time grows with the message. Other threads run meanwhile."""
    return _entry(function, nogil=True)


def inner(function: F) -> F:
    """For a function that only compiled code calls."""
    return cast(F, _extending.register_jitable(boundscheck=True, **_OPTIONS)(function))


def unchecked(function: F) -> F:
    """As `inner`, for a hot loop whose indexes are known to be in range."""
    return cast(F, _extending.register_jitable(boundscheck=False, **_OPTIONS)(function))


def _address_of(_: Any, buffer: Any) -> Any:
    def generate(context: Any, builder: Any, __: Any, arguments: Any) -> Any:
        pointer = context.make_array(buffer)(context, builder, arguments[0]).data
        return builder.ptrtoint(pointer, context.get_value_type(_types.intp))

    return _types.intp(buffer), generate


# Numba tests a signed index for being negative, and turns a sum of both kinds into a float.
signed = cast(Callable[[Any], int], np.int64)
unsigned = cast(Callable[[Any], int], np.uint64)

address_of: Callable[[object], int] = _extending.intrinsic(_address_of)
memchr: Callable[[int, int, int], int] = _types.ExternalFunction(
    "memchr", _types.intp(_types.intp, _types.intc, _types.intp)
)
memmove: Callable[[int, int, int], int] = _types.ExternalFunction(
    "memmove", _types.intp(_types.intp, _types.intp, _types.intp)
)
