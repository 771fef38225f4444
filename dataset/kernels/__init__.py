"""Compiles loops with Numba. The machine code releases the GIL, and is cached on disk for all later processes.

A kernel allocates nothing and checks no bounds: its caller sizes the outputs. It may use only the subroutines and
constants of its own module and of `intrinsics`, because Numba does not notice a change to any other file. Only builds
run kernels, so the loaders need no Numba.
"""

import atexit
import fcntl
import functools
import inspect
import itertools
import os
import shutil
import tempfile
import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args, get_origin

import numpy as np
from numpy.typing import NDArray

type Input[Scalar: np.generic] = NDArray[Scalar]
"""A one-dimensional array that a kernel reads. A union of scalar types gives one compiled version for each."""
type Output[Scalar: np.generic] = NDArray[Scalar]
"""A one-dimensional, contiguous array that a kernel writes."""

_INTRINSICS_PATH = Path(__file__).with_name("intrinsics.py")
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}
_kernels: list["Kernel[..., Any]"] = []
_lock = threading.Lock()


class Kernel[**Parameters, Result]:
    """A function that is compiled, or loaded from the cache, on its first call. Numba is imported only then."""

    def __init__(self, function: Callable[Parameters, Result]) -> None:
        self.function = function
        self._annotations = [parameter.annotation for parameter in inspect.signature(function).parameters.values()]
        self._is_input = [get_origin(annotation) is Input for annotation in self._annotations]
        self._dispatcher: Callable[..., Result] | None = None

    def __call__(self, *arguments: Parameters.args, **_: Parameters.kwargs) -> Result:
        pairs = zip(arguments, self._is_input, strict=True)
        return (self._dispatcher or self.compile())(
            *(np.require(argument, requirements=("C", "A")) if is_input else argument for argument, is_input in pairs)
        )

    def compile(self) -> Callable[..., Result]:
        """Return the compiled function, which accepts the types in its annotations and no others."""
        load_compiler()  # Before the file lock, for which other processes would wait.
        with _lock, _INTRINSICS_PATH.open("rb") as intrinsics:
            if self._dispatcher is None:
                with suppress(OSError):  # One process compiles, and the others wait for its cache files.
                    fcntl.flock(intrinsics, fcntl.LOCK_EX)
                self.function.__qualname__ += f"_{zlib.crc32(intrinsics.read()):x}"  # It names the cache files.
                signatures = list(itertools.product(*map(_list_numba_types, self._annotations)))
                self._dispatcher = _compile_with_cache(self.function, signatures)
            return self._dispatcher


class _InlinedFunction:
    def __init__(self, function: Callable[..., Any], *, is_intrinsic: bool) -> None:
        self._function, self._is_intrinsic = function, is_intrinsic

    @functools.cached_property
    def _numba_type_(self) -> Any:
        """Numba reads this attribute when it compiles a call."""
        import numba
        from numba.core.registry import cpu_target

        self._compiled = (
            numba.extending.intrinsic(self._function)
            if self._is_intrinsic
            else numba.njit(self._function, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)
        )
        cpu_target.typing_context.refresh()
        return cpu_target.typing_context.resolve_value_type(self._compiled)


def kernel[**Parameters, Result](function: Callable[Parameters, Result]) -> Kernel[Parameters, Result]:
    """Compile `function` for calls from Python. Its parameters are positional: `Input`, `Output`, int or bool."""
    _kernels.append(compiled := Kernel(function))
    return compiled


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` into the kernels that call it. Python cannot call it."""
    return _InlinedFunction(function, is_intrinsic=False)  # type: ignore[return-value]


def intrinsic(define: Callable[..., Any]) -> Any:
    """Apply `numba.extending.intrinsic` to `define` when a kernel that calls it is compiled."""
    return _InlinedFunction(define, is_intrinsic=True)


@functools.cache
def load_compiler() -> None:
    """Do the imports that the first call of any kernel would do."""
    from numba.core.registry import cpu_target

    with _lock:
        cpu_target.target_context.refresh()


def compile_kernels() -> None:
    """Fill the disk cache with the kernels of all imported modules."""
    for compiled in _kernels:
        compiled.compile()


def _compile_with_cache(function: Callable[..., Any], signatures: list[tuple[Any, ...]]) -> Any:
    import numba

    try:
        return numba.njit(signatures, cache=True, **_OPTIONS)(function)
    except RuntimeError:  # Neither the package nor the user's cache is writable. Child processes inherit the variable.
        os.environ["NUMBA_CACHE_DIR"] = numba.config.CACHE_DIR = tempfile.mkdtemp(prefix="tokenbeam-kernels-")
        atexit.register(shutil.rmtree, numba.config.CACHE_DIR, ignore_errors=True)
        return numba.njit(signatures, cache=True, **_OPTIONS)(function)


def _list_numba_types(annotation: Any) -> list[Any]:
    import numba

    if (origin := get_origin(annotation)) is None:
        return [numba.typeof(annotation())]
    (scalars,) = get_args(annotation)
    element_types = (numba.from_dtype(np.dtype(scalar)) for scalar in get_args(scalars) or [scalars])
    return [numba.types.Array(element, 1, "C", readonly=origin is Input) for element in element_types]
