"""Divides the shards of a split into the partitions that a shuffled epoch interleaves record by record.

An incremental build shuffles records only within a segment, so each segment is a partition. Every stream reads all
partitions concurrently, which limits their number. Beyond that limit, the largest segments share one partition, in
which they are interleaved shard by shard.
"""

from ..manifest import Shard, Split

MAX_PARTITIONS = 12
"""Exceeds the number of small segments that a build leaves unmerged."""


def partition_shards(split: Split) -> list[list[Shard]]:
    """Returns the shards of each partition, in reading order. Checkpoints depend on the result."""
    segments = sorted((shards for _, shards in split.list_segments() if count_records(shards)), key=count_records)
    if len(segments) < 2:
        return [split.shards]
    partitions, largest_segments = segments[: MAX_PARTITIONS - 1], segments[MAX_PARTITIONS - 1 :]
    return [*partitions, _interleave_shards(largest_segments)] if largest_segments else partitions


def count_records(shards: list[Shard]) -> int:
    return sum(shard.records for shard in shards)


def _interleave_shards(segments: list[list[Shard]]) -> list[Shard]:
    """Spaces each segment's shards evenly. Each segment has another offset, so that small ones do not cluster."""
    positioned_shards = [
        ((shard_index * len(segments) + segment_index) / len(shards), shard)
        for segment_index, shards in enumerate(segments)
        for shard_index, shard in enumerate(shards)
    ]
    return [shard for _, shard in sorted(positioned_shards, key=lambda item: item[0])]
