"""Building a dataset: from a config with `build`, or within your own Beam pipeline with the transforms."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .beam_api import Tokenize, WriteDataset
    from .builder import build

__all__ = ["Tokenize", "WriteDataset", "build"]


def __getattr__(name: str) -> Any:
    """Import the public `name` on first use, so that `tokenbeam --help` imports no large library."""
    if name in __all__:
        return getattr(importlib.import_module(f"{__name__}.{'builder' if name == 'build' else 'beam_api'}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
