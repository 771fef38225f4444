"""The last stage. It runs within the graph, because a Dataflow template runs no code after it is submitted."""

import itertools
from concurrent.futures import ThreadPoolExecutor

from pydantic import BaseModel

from ...dataset import storage, versions
from ...dataset.errors import TokenbeamError
from ...dataset.integrity import compute_checksum, list_entries
from ...dataset.manifest import MANIFEST_FILE, Manifest
from ...dataset.metadata import write_metadata
from ...dataset.metadata.huggingface import write_root_config
from ...dataset.reporting import findings
from ...dataset.reporting.changes import has_tokenizer_changed
from ...dataset.reporting.html import write_report
from ...dataset.rollback import check_publishing_allowed, read_rollback
from ..labels import get_inherited_labels
from ..readers.base import SourceFile
from ..readers.files import check_unchanged
from ..runtime import runs
from ..runtime.config import Config
from ..runtime.layout import BuildLayout
from ..runtime.lease import read_lease
from ..runtime.owned_files import PARTIAL_FILE, VERSION_FILES
from ..runtime.prune import prune_versions
from ..runtime.spec import BuildSpec
from ..runtime.token_cache import TokenCache
from .gates import check_gates


class _Draft(BaseModel):
    """What the first attempt to pass the gates saw. Every attempt writes the same bytes from it."""

    manifest: Manifest
    baseline: Manifest | None


def publish_version(
    manifest: Manifest, spec: BuildSpec, config: Config, layout: BuildLayout, files: list[SourceFile], cache: TokenCache
) -> None:
    """Complete the version and point `LATEST` at it.

    A runner may repeat this after a failure at any point, after it has succeeded, or while it is still running.
    """
    if runs.is_released(layout):
        return
    if not versions.is_version(layout.version_directory):
        _check_files_unchanged(files)
        _finish_version(manifest, spec, config, layout)
    elif read_lease(layout.run_directory) is None:  # The run was released, and then deleted.
        return
    manifest = Manifest.read(layout.version_directory)
    versions.move_latest(
        layout.dataset_directory,
        layout.version,
        lambda latest: _prepare_to_replace(manifest, latest, spec, config, layout),
    )
    if runs.list_active_versions(layout) in ([layout.version], []):  # Another build may need other chunks.
        cache.delete_unused(files)
    for directory in layout.input_directory, layout.spill_directory, layout.transform_temp_directory:
        storage.delete_directory(directory)
    if config.output.keep:
        prune_versions(layout.dataset_directory, config.output.keep, protected_versions=[layout.version])
    runs.release_lease(layout)


def _check_files_unchanged(files: list[SourceFile]) -> None:
    # Threads hide a bucket's latency. On a disk they would only contend for the GIL.
    with ThreadPoolExecutor(1 if all(storage.is_local(file.path) for file in files) else 32) as pool:
        list(pool.map(lambda batch: [*map(check_unchanged, batch)], itertools.batched(files, 64, strict=False)))


def _finish_version(manifest: Manifest, spec: BuildSpec, config: Config, layout: BuildLayout) -> None:
    """Write all of the version but its shards, if it passes the gates."""
    directory = layout.version_directory
    storage.copy_directory(layout.tokenizer_directory, f"{directory}/tokenizer")
    storage.copy_directory(f"{layout.transform_directory}/transform_fn", f"{directory}/transform_fn")
    baseline = versions.read_baseline(layout.dataset_directory)
    previous = baseline if baseline and baseline.sequence < manifest.sequence else None
    _check_against_previous(manifest, previous, spec, config)
    draft_path = f"{layout.run_directory}/publish/draft.json"
    storage.compare_and_swap(draft_path, _Draft(manifest=manifest, baseline=baseline).model_dump_json().encode(), None)
    draft = _Draft.model_validate_json(storage.read(draft_path))
    if not versions.is_version(directory):
        write_metadata(directory, draft.manifest)
        write_root_config(layout.dataset_directory, draft.manifest)
        _write_report_and_manifest(directory, draft.manifest, draft.baseline, manifest_etag=None)


def _check_against_previous(manifest: Manifest, previous: Manifest | None, spec: BuildSpec, config: Config) -> None:
    """Raise TokenbeamError if `manifest` may not replace `previous`. Otherwise record the changes in `manifest`."""
    check_publishing_allowed(config.output.path, manifest.fingerprint)
    is_tokenizer_changed = previous is not None and has_tokenizer_changed(config.output.path, previous, manifest)
    if (
        previous
        and previous.version != spec.previous_version
        and not config.task.label_names
        and get_inherited_labels(spec.config, previous) not in ([], manifest.labels)
    ):
        raise TokenbeamError(f"{previous.version} became the latest during this build, with other labels. Build again.")
    check_gates(manifest, previous, config.gates, is_tokenizer_changed=is_tokenizer_changed)
    manifest.previous_version = previous.version if previous else None
    manifest.change_findings = (
        list(findings.list_change_findings(previous, manifest, is_tokenizer_changed=is_tokenizer_changed))
        if previous
        else []
    )


def _write_report_and_manifest(
    directory: str, manifest: Manifest, previous: Manifest | None, manifest_etag: str | None
) -> None:
    """Write the report, and the manifest unless another attempt has changed its etag from `manifest_etag`."""
    write_report(directory, manifest, previous)
    entries = list_entries(directory)
    partial_paths = set(filter(PARTIAL_FILE.fullmatch, entries))
    storage.delete(f"{directory}/{path}" for path in partial_paths)
    shard_paths = [shard.path for shard in manifest.shards]
    manifest.files = sorted(filter(VERSION_FILES.contains, entries.keys() - shard_paths - partial_paths))
    index_checksums = {shard.index.path: shard.index.checksum for shard in manifest.shards if shard.index}
    if manifest.incremental:
        index_checksums |= {row_map.path: row_map.checksum for row_map in manifest.incremental.row_maps}
    if missing_paths := [path for path in [*shard_paths, *index_checksums] if path not in entries]:
        raise TokenbeamError(f"{directory}/{missing_paths[0]} was deleted during the build. Build again.")
    # `rejected/` can be as large as the input, and no loader reads it.
    manifest.file_checksums = {
        path: index_checksums.get(path) or compute_checksum(entries[path].path)
        for path in manifest.files
        if not path.startswith("rejected/")
    }
    manifest.etags = {path: entries[path].etag for path in [*shard_paths, *manifest.file_checksums]}
    storage.compare_and_swap(f"{directory}/{MANIFEST_FILE}", manifest.serialize().encode(), manifest_etag)
    storage.flush(directory)


def _prepare_to_replace(
    manifest: Manifest, latest: Manifest | None, spec: BuildSpec, config: Config, layout: BuildLayout
) -> bool:
    """Return whether `manifest` replaces `latest`, which another build or a rollback may have changed meanwhile."""
    if latest is not None and latest.sequence >= manifest.sequence:
        return False
    manifest_entry = storage.stat(f"{layout.version_directory}/{MANIFEST_FILE}")
    # The marker precedes the move of `LATEST`. From then on the version may have readers, so its manifest is final.
    marker_path = f"{layout.run_directory}/publish/final"
    rollback_state = repr(read_rollback(layout.dataset_directory)).encode()
    is_final = storage.stat(marker_path) is not None
    if is_final and storage.read(marker_path) != rollback_state:
        return False
    try:
        if latest is None or latest.version == manifest.previous_version:
            check_publishing_allowed(layout.dataset_directory, manifest.fingerprint)
        else:
            _check_against_previous(manifest, latest, spec, config)
            if manifest_entry and not is_final:
                _write_report_and_manifest(layout.version_directory, manifest, latest, manifest_entry.etag)
    except TokenbeamError:
        if storage.stat(marker_path) is None:
            storage.delete([f"{layout.version_directory}/{MANIFEST_FILE}"])
        raise
    storage.write(marker_path, rollback_state)
    return manifest_entry is not None
