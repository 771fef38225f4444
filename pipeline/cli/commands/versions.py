"""`tokenbeam versions`"""

from argparse import Namespace
from typing import Any

from ....dataset import versions
from ....dataset.reporting.formatting import format_bytes
from ....dataset.rollback import is_publishing_paused
from ...terminal import format_table, print_json, print_message, print_result
from .rollback import describe_pause


def run(arguments: Namespace) -> int:
    dataset_directory = versions.resolve_dataset_directory(arguments.dataset)
    latest = versions.read_latest_name(dataset_directory)
    entries: list[dict[str, Any]] = [
        {
            "version": manifest.version,
            "latest": manifest.version == latest,
            "finished": manifest.finished.isoformat(timespec="seconds"),
            "files": len(manifest.inputs),
            "rows": manifest.rows.kept,
            "bytes": manifest.bytes,
        }
        for manifest in versions.list_versions(dataset_directory)
    ]
    for directory in versions.list_corrupt_versions(dataset_directory):
        print_message(f"{directory} has a corrupt manifest and is not listed. Restore it, or delete the directory.")
    if is_paused := is_publishing_paused(dataset_directory):
        print_message(describe_pause(dataset_directory))
    if arguments.json:
        print_json({"path": dataset_directory, "latest": latest, "paused": is_paused, "versions": entries})
    else:
        rows = [
            [entry["version"], entry["files"], entry["rows"], format_bytes(entry["bytes"]), "latest" * entry["latest"]]
            for entry in entries
        ]
        print_result(format_table([["version", "files", "rows", "size", ""], *rows]))
    return 0
