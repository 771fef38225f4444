"""What the launcher decides about a build. Workers read it from the run directory, and nothing changes it."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict

from ...dataset.manifest import SkippedFile
from ..user_code import UserCode


class BuildSpec(BaseModel):
    model_config = ConfigDict(frozen=True)

    sequence: int = 0
    """`Manifest.sequence` of the new version."""
    started: datetime
    config: dict[str, Any]
    """As JSON, because a config that names the user's own task can be parsed only after `user_code` is installed."""
    config_digest: str
    user_code: UserCode
    libraries: dict[str, str]
    tokenizer_digest: str
    benchmarks_digest: str | None = None
    """`BenchmarkIndex.digest`, with `decontaminate`."""
    previous_version: str | None = None
    """The baseline version when the build started."""
    previous_labels: list[str] = []
    """The labels whose ids the new version must keep."""
    pinned_groups: list[str] = []
    """`Manifest.pinned_groups` of the previous version."""
    skipped_files: list[SkippedFile] = []
    has_inferred_carry_types: bool = False
    """Whether the launcher chose the types in `task.carry`, because the config lists only names."""
    force: bool = False
    """Whether to tokenize every file again instead of reading the token cache."""
    has_base: bool = False
    """With `output.incremental`: whether the run directory describes a version whose shards can be taken over."""
    rebuild_reason: str | None = None
    """`IncrementalState.rebuild_reason`."""
    uses_fast_paths: bool = True
    """False if the tokenizer's fast paths disagreed with the reference engine on the launcher's sample."""
    bucket_count: int = 0
    """The number of buckets in the first of two exchange passes, or 0 for one pass."""
    block_bytes: int
    scratch_directory: str | None = None
    """A directory that the launcher and all workers share, if they run on one machine."""
    shuffle_directory: str | None = None
    """A directory for shuffle blocks, if the workers share a disk and the launcher stays to delete it."""
