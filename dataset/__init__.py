"""The on-disk dataset format and its readers. This package does not import Beam."""

from .dataset import Dataset
from .errors import ConfigError, TokenbeamError

__all__ = ["ConfigError", "Dataset", "TokenbeamError"]
