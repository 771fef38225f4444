"""The record of a dataset's most recent rollback, which builds and pruning respect."""

from pydantic import BaseModel, ValidationError

from . import storage
from .errors import TokenbeamError

ROLLBACK_FILE = ".rollback.json"
"""Next to `LATEST`. It is hidden so that an input glob over the same directory does not match it."""


class Rollback(BaseModel):
    version: str
    """The version that was rolled back to. Pruning never deletes it."""
    fingerprint: str
    """`Manifest.fingerprint` of `version`."""
    is_paused: bool = True
    """While true, no build publishes a version with another fingerprint."""


def read_rollback(root: str) -> Rollback | None:
    """Return the most recent rollback of the dataset at `root`, or None if there was none."""
    try:
        return Rollback.model_validate_json(storage.read(f"{root}/{ROLLBACK_FILE}"))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValidationError:
        raise TokenbeamError(
            f"{root}/{ROLLBACK_FILE} is corrupt. Delete it; then repeat the rollback if it should still apply."
        ) from None


def write_rollback(root: str, rollback: Rollback) -> None:
    storage.write(f"{root}/{ROLLBACK_FILE}", rollback.model_dump_json(indent=1) + "\n")


def delete_rollback(root: str) -> None:
    storage.delete([f"{root}/{ROLLBACK_FILE}"])


def is_publishing_paused(root: str) -> bool:
    rollback = read_rollback(root)
    return rollback is not None and rollback.is_paused


def check_publishing_allowed(root: str, fingerprint: str) -> None:
    """Raise TokenbeamError if publishing a version with `fingerprint` would undo a rollback.

    Any other fingerprint is refused, since an input that has only grown still contains the rows that were rolled back.
    """
    rollback = read_rollback(root)
    if rollback and rollback.is_paused and rollback.fingerprint != fingerprint:
        raise TokenbeamError(
            f"Publishing is paused because the dataset was rolled back to {rollback.version}, and this build's input, "
            f"config or libraries differ from that version's. Fix the cause of the rollback, run "
            f"`tokenbeam rollback {root} --resume`, and build again."
        )
