"""The validated arguments of a loader, which are the same for every library."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import SupportsIndex

from ..codec.shard_formats import check_loadable
from ..errors import ConfigError
from ..manifest import Manifest, Split
from . import naming, order
from .layout import BatchLayout


@dataclass(frozen=True)
class LoaderOptions:
    version_directory: str
    manifest: Manifest
    split: Split
    batch_size: int
    shuffle: bool
    seed: int
    epochs: int | None
    names: naming.Names
    as_stored: Sequence[str]
    split_name: str = ""
    start_step: int | None = None
    drop_remainder: bool = False

    def __post_init__(self) -> None:
        check_loadable(self.version_directory, self.manifest)
        order.check_minimum(1, batch_size=self.batch_size, epochs=self.epochs)
        if not isinstance(self.seed, SupportsIndex):
            raise ConfigError(f"seed must be an integer that is the same on every host, not {self.seed!r}.")
        order.check_minimum(0, start_step=self.start_step)
        naming.check_features_exist("as_stored", list(self.as_stored), list(self.manifest.features))
        naming.check_names(self.names, self.layout)

    @functools.cached_property
    def layout(self) -> BatchLayout:
        return BatchLayout.create(self.manifest, self.split, self.as_stored)

    @functools.cached_property
    def record_bytes(self) -> int:
        return order.estimate_record_bytes(self.manifest, self.split)


def format_overflow_error(name: str) -> str:
    return f"The feature {name} has a value that does not fit int32. Pass as_stored=[{name!r}] to get it as int64."
