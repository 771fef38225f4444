"""The `output` section of a config."""

from typing import Literal, Self

from pydantic import Field, model_validator

from ...dataset.manifest import ShardFormatName
from .sections import Section


class OutputOptions(Section):
    path: str
    """The dataset's directory. Each build adds a version to it."""
    format: ShardFormatName = "tfrecord"
    """The shards' format: `array_record` for Grain and MaxText, `parquet` for TRL, `megatron` for Megatron."""
    hosts: int = Field(default=1, ge=1, le=4096)
    """The number of train shards is a multiple of this."""
    shards: int | None = Field(default=None, ge=1, le=99_999)
    """The number of train shards. Default: the count that gives shards of 100 to 200 MB."""
    shuffle: bool = True
    """Whether to shuffle the records. False preserves the input order."""
    compression: Literal["none", "gzip"] = "none"
    """How TFRecord shards are compressed."""
    incremental: bool = False
    """Whether to [take over](nightly.md#incremental-builds) the previous shards of unchanged input."""
    work: str | None = None
    """The directory for the cache and temporary files. Default: `.work` in `path`."""
    keep: int | None = Field(default=None, ge=1)
    """The number of versions to retain after a build. Default: all."""

    @model_validator(mode="after")
    def _check_shard_count(self) -> Self:
        if self.shards and self.shards % self.hosts:
            raise ValueError(f"shards ({self.shards}) must be a multiple of hosts ({self.hosts})")
        return self

    @model_validator(mode="after")
    def _check_compression(self) -> Self:
        if self.compression != "none" and self.format != "tfrecord":
            raise ValueError(f"compression applies only to tfrecord, and format is {self.format}; remove compression")
        return self
