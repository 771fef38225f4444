"""Controls the load order of native libraries that conflict."""

import contextlib
import importlib
import sys


def preload_triton() -> None:
    """Imports triton, if it is installed. Call this before importing TensorFlow.

    Both libraries contain LLVM. Importing triton after TensorFlow aborts the process, and the reverse order works.
    PyTorch's CUDA build imports triton on demand, for example when transformers creates a model.
    """
    if "tensorflow" not in sys.modules:
        with contextlib.suppress(ImportError, OSError):
            importlib.import_module("triton")
