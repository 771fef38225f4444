"""Deletes old versions."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ...dataset import storage, versions
from ...dataset.manifest import MANIFEST_FILE, Manifest
from ...dataset.rollback import read_rollback
from ..config.output import OutputOptions
from .layout import BuildLayout
from .runs import list_active_versions


def prune_versions(
    dataset_directory: str, keep: int, *, protected_versions: Iterable[str] = (), dry_run: bool = False
) -> list[Manifest]:
    """Delete all but the newest `keep` versions in `dataset_directory`, and return the deleted ones.

    The latest version, the version that was rolled back to, running builds and `protected_versions` are retained.
    """
    deleted = []
    for manifest in versions.list_versions(dataset_directory)[:-keep]:
        output = OutputOptions(path=dataset_directory, work=manifest.config.get("output", {}).get("work"))
        active_versions = list_active_versions(BuildLayout.from_options(output, manifest.version))
        # These are read for each version, since a build or a rollback may finish during a long prune.
        rollback, latest = read_rollback(dataset_directory), versions.read_latest_name(dataset_directory)
        if manifest.version not in [*protected_versions, *active_versions, latest, rollback and rollback.version]:
            deleted.append(manifest)
            if not dry_run:
                _delete_version(f"{dataset_directory}/{manifest.version}", manifest)
    return deleted


def _delete_version(directory: str, manifest: Manifest) -> None:
    """Delete only the files that `manifest` lists. The manifest goes last, so an interrupted prune can be rerun."""
    shard_paths = [shard.path for shard in manifest.shards]
    paths = [path for path in shard_paths + manifest.files if ".." not in path.split("/")]
    storage.delete(f"{directory}/{path}" for path in paths)
    storage.delete([f"{directory}/{MANIFEST_FILE}"])
    if storage.is_local(directory):
        subdirectories = {parent for path in paths for parent in PurePosixPath(path).parents}
        subdirectories |= {PurePosixPath("transform_fn", name) for name in ("variables", "assets")}
        for subdirectory in sorted(subdirectories, reverse=True):
            with suppress(OSError):
                Path(directory, subdirectory).rmdir()
