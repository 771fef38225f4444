"""The table of shard formats, by `output.format` and `output.compression`. Shards are written and read through it."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol

from ..errors import ConfigError
from ..manifest import Manifest, Shard
from . import array_record, megatron, parquet, tfrecord_reader, tfrecord_scan, tfrecord_writer
from .base import DecodedColumns, RecordBatch, ShardReader, ShardWriter

INDEX_DIRECTORY = "shard.index"
"""No split can have this name, so a glob of a split's directory matches only shards."""


class FormatOptions(Protocol):
    """A `Manifest`, or a config's `output` section."""

    @property
    def format(self) -> str: ...

    @property
    def compression(self) -> str: ...


class ShardFormat(NamedTuple):
    extension: str
    write: ShardWriter
    open: Callable[[str, Manifest, Shard], ShardReader]
    scan: Callable[[str, Manifest, Shard], Iterator[DecodedColumns]]
    """Yields all the records that a shard holds, in order, and checks its structure. Raises CorruptRecordError."""
    measure: Callable[[Iterable[RecordBatch]], int] | None = None
    """Returns the bytes that records add to a shard, if the size of a small shard is no measure of that."""
    index_template: str | None = None
    """The path of a shard's index file, from the `split` and the shard's `name` without its extension."""
    tf_compression_type: str | None = None
    """The `compression_type` argument of `tf.data.TFRecordDataset`, or None if that cannot read the format."""
    is_readable_by_tfds: bool = False


_SHARD_FORMATS = {
    ("tfrecord", "none"): ShardFormat(
        extension=".tfrecord",
        write=tfrecord_writer.write_shard,
        open=tfrecord_reader.TFRecordReader,
        scan=tfrecord_scan.scan_shard,
        index_template=INDEX_DIRECTORY + "/{name}.offsets",
        tf_compression_type="",
        is_readable_by_tfds=True,
    ),
    ("tfrecord", "gzip"): ShardFormat(
        extension=".tfrecord.gz",
        write=tfrecord_writer.write_gzip_shard,
        open=tfrecord_reader.TFRecordReader,
        scan=tfrecord_scan.scan_shard,
        tf_compression_type="GZIP",
    ),
    ("array_record", "none"): ShardFormat(
        extension=".array_record",
        write=array_record.write_shard,
        open=array_record.ArrayRecordReader,
        scan=array_record.scan_shard,
        measure=array_record.measure_records,
        index_template=INDEX_DIRECTORY + "/{name}.offsets",
        is_readable_by_tfds=True,
    ),
    ("parquet", "none"): ShardFormat(
        extension=".parquet", write=parquet.write_shard, open=parquet.ParquetReader, scan=parquet.scan_shard
    ),
    ("megatron", "none"): ShardFormat(
        extension=".bin",
        write=megatron.write_shard,
        open=megatron.MegatronReader,
        scan=megatron.scan_shard,
        index_template="{split}/{name}.idx",
    ),
}


def get_shard_format(options: FormatOptions) -> ShardFormat:
    return _SHARD_FORMATS[options.format, options.compression]


def open_shard(version_directory: str, manifest: Manifest, shard: Shard) -> ShardReader:
    return get_shard_format(manifest).open(version_directory, manifest, shard)


def check_loadable(version_directory: str, manifest: Manifest) -> None:
    """Raise ConfigError if the version's shards hold no records that a loader could batch."""
    if manifest.format == "megatron":
        raise ConfigError(
            f"{version_directory} has output.format: megatron, which holds whole documents for Megatron's own loader. "
            "For tokenbeam's loaders, build it again as tfrecord, array_record or parquet; that reuses the tokens."
        )
