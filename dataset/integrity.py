"""Detecting missing or modified files in a version, without reading the shards that are unchanged."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import xxhash

from . import storage
from .manifest import Manifest
from .storage.local import remove_change_time

_READ_BYTES = 16 << 20
_READ_THREADS = 8


def compute_checksum(path: str) -> str:
    """Return the checksum of the file at `path`, in the format of `Shard.checksum`."""
    checksum = xxhash.xxh3_128()
    with storage.open_stream(path) as stream:
        while data := stream.read(_READ_BYTES):
            checksum.update(data)
    return f"xxh128:{checksum.hexdigest()}"


def format_checksum(data: bytes) -> str:
    return f"xxh128:{xxhash.xxh3_128_hexdigest(data)}"


def list_entries(version_directory: str) -> dict[str, storage.Entry]:
    """Return every file below `version_directory`, by relative path."""
    return {entry.path.removeprefix(f"{version_directory}/"): entry for entry in storage.walk(version_directory)}


def find_corrupt_files(version_directory: str, manifest: Manifest, etag_cache_path: str | None = None) -> list[str]:
    """Return the relative paths of the files of `manifest` that are missing or modified.

    A file is read only if its etag differs from the one in `manifest.etags`. Copying a dataset changes every etag, so
    the etags of files that were read and are valid are saved at `etag_cache_path`, and each is read only once.
    """
    entries, etags = list_entries(version_directory), manifest.etags
    if manifest.incremental and storage.is_local(version_directory):
        entries = {path: entry._replace(etag=remove_change_time(entry.etag)) for path, entry in entries.items()}
        etags = {path: remove_change_time(etag) for path, etag in etags.items()}
    corrupt_paths = [path for path in manifest.files if path not in entries]
    corrupt_paths += [
        shard.path for shard in manifest.shards if shard.path not in entries or entries[shard.path].size != shard.bytes
    ]

    checksums = manifest.file_checksums | {shard.path: shard.checksum for shard in manifest.shards}
    changed_paths = [path for path in etags.keys() - corrupt_paths if entries[path].etag != etags[path]]
    if not changed_paths:
        return sorted(corrupt_paths)
    verified_etags = _read_etag_cache(etag_cache_path) if etag_cache_path else {}
    unverified_paths = [path for path in changed_paths if verified_etags.get(entries[path].path) != entries[path].etag]
    with ThreadPoolExecutor(_READ_THREADS) as pool:
        actual_checksums = pool.map(compute_checksum, [entries[path].path for path in unverified_paths])
        corrupt_paths += [
            path for path, value in zip(unverified_paths, actual_checksums, strict=True) if value != checksums[path]
        ]
    if etag_cache_path and unverified_paths and not corrupt_paths:
        storage.write(etag_cache_path, json.dumps({entries[path].path: entries[path].etag for path in changed_paths}))
    return sorted(corrupt_paths)


def _read_etag_cache(path: str) -> dict[str, str]:
    with suppress(FileNotFoundError, ValueError):
        return dict(json.loads(storage.read(path)))
    return {}
