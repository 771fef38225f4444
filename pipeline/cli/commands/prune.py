"""`tokenbeam prune`"""

from argparse import Namespace

from ....dataset import versions
from ....dataset.errors import ConfigError
from ....dataset.reporting.formatting import format_bytes
from ....transforms.runtime.prune import prune_versions
from ...terminal import print_json, print_message


def run(arguments: Namespace) -> int:
    dataset_directory = versions.resolve_dataset_directory(arguments.dataset)
    latest = versions.read_latest_manifest(dataset_directory)
    keep_count = arguments.keep or (latest and latest.config["output"].get("keep"))
    if not keep_count:
        raise ConfigError(
            "The dataset's config has no output.keep. Pass the number of versions to keep, as in --keep 7."
        )
    deleted_manifests = prune_versions(dataset_directory, keep_count, dry_run=arguments.dry_run)
    verb = "Would delete" if arguments.dry_run else "Deleted"
    print_message(
        "\n".join(f"{verb} {manifest.version} ({format_bytes(manifest.bytes)})" for manifest in deleted_manifests)
        or "Nothing to delete."
    )
    if arguments.json:
        names, deleted_bytes = (
            [manifest.version for manifest in deleted_manifests],
            sum(manifest.bytes for manifest in deleted_manifests),
        )
        print_json({"status": "dry_run" if arguments.dry_run else "pruned", "deleted": names, "bytes": deleted_bytes})
    return 0
