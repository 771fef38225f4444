"""`tokenbeam rollback`"""

from argparse import Namespace
from contextlib import suppress

from ....dataset import storage, versions
from ....dataset.errors import ConfigError, TokenbeamError, format_suggestion, format_value
from ....dataset.integrity import find_corrupt_files
from ....dataset.manifest import Manifest
from ....dataset.rollback import Rollback, delete_rollback, is_publishing_paused, read_rollback, write_rollback
from ...terminal import print_json, print_message


def run(arguments: Namespace) -> int:
    directory = versions.resolve_dataset_directory(arguments.dataset)
    argument_path = storage.make_absolute(arguments.dataset)
    if arguments.resume:
        return _resume_publishing(directory, as_json=arguments.json)
    manifests = {manifest.version: manifest for manifest in versions.list_versions(directory)}
    names, latest = list(manifests), None
    with suppress(TokenbeamError):  # A rollback is how a corrupt LATEST is fixed.
        latest = versions.read_latest_name(directory)
    target = arguments.to or (
        argument_path if argument_path != directory else _choose_target(directory, manifests, latest)
    )
    if target is None:
        raise TokenbeamError(f"{directory} has no version before {latest}.")
    name = target.rstrip("/").rpartition("/")[2]
    if name not in manifests:
        suggestion = format_suggestion(name, names)
        raise ConfigError(f"{directory} has no version {format_value(name)}.{suggestion} See `tokenbeam versions`.")
    if corrupt_paths := find_corrupt_files(f"{directory}/{name}", manifests[name]):
        raise TokenbeamError(
            f"{directory}/{name}/{corrupt_paths[0]} is missing or corrupt. Choose another version with --to."
        )

    # Moving forward to the newest version undoes a rollback. Falling back from a version that is gone does not.
    is_paused = name != names[-1] or latest not in (None, *names)
    if is_paused:
        # Before LATEST, so that a build whose compare-and-swap fails then finds the record.
        write_rollback(directory, Rollback(version=name, fingerprint=manifests[name].fingerprint))
    elif is_publishing_paused(directory):
        delete_rollback(directory)
    versions.set_latest(directory, name)
    print_message(f"{name} is now the latest version.")
    if is_paused:
        print_message(describe_pause(directory))
    if arguments.json:
        result = {"version": name, "path": f"{directory}/{name}", "previous": latest, "paused": is_paused}
        print_json({"status": "rolled_back", **result})
    return 0


def describe_pause(directory: str) -> str:
    command = f"tokenbeam rollback {directory} --resume"
    return f"Publishing is paused after a rollback. To resume it, run `{command}`."


def _choose_target(directory: str, manifests: dict[str, Manifest], latest: str | None) -> str | None:
    """Prefer the version that `latest` replaced, which skips any that was rolled back or superseded."""
    names = list(manifests)
    if latest in manifests:
        if manifests[latest].previous_version in manifests:
            return manifests[latest].previous_version
        names = names[: names.index(latest)]
    elif (rollback := read_rollback(directory)) and rollback.is_paused and rollback.version in manifests:
        return rollback.version  # LATEST is lost, and the newest version is one that was rolled back.
    return names[-1] if names else None


def _resume_publishing(directory: str, *, as_json: bool) -> int:
    rollback = read_rollback(directory)
    if rollback and rollback.is_paused:
        write_rollback(directory, rollback.model_copy(update={"is_paused": False}))
        print_message("Publishing is resumed: the next build may replace the latest version.")
    else:
        print_message("Publishing is not paused.")
    if as_json:
        print_json({"status": "resumed", "path": directory})
    return 0
