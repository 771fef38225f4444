"""Input on a file system that the user's program has registered with Beam. It is imported only for such a path."""

from collections.abc import Iterator
from typing import IO

from apache_beam.io.filesystem import CompressionTypes, FileSystem
from apache_beam.io.filesystems import FileSystems

from ...dataset.errors import ConfigError
from ...dataset.storage import Entry, get_scheme


def open_stream(path: str) -> IO[bytes]:
    stream: IO[bytes] = FileSystems.open(path, compression_type=CompressionTypes.UNCOMPRESSED)
    return stream


def match_pattern(pattern: str) -> Iterator[Entry]:
    scheme = get_scheme(pattern)
    # Beam's own clients need the options of a running pipeline, and the input is listed before there is one.
    if not any(
        file_system.scheme() == scheme and not file_system.__module__.startswith("apache_beam.")
        for file_system in FileSystem.get_all_subclasses()
    ):
        raise ConfigError(
            f"input.files: tokenbeam cannot read {pattern}. Mount {scheme}:// as a directory, or copy the files to a "
            "disk, gs:// or s3://."
        )
    try:
        (result,) = FileSystems.match([pattern])
    except (ValueError, OSError) as error:
        raise ConfigError(f"input.files: Beam cannot list {pattern}: {error}") from error
    for metadata in result.metadata_list:
        size = metadata.size_in_bytes
        yield Entry(metadata.path, size, f"{metadata.last_updated_in_seconds}-{size}")
