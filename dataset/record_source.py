"""Random access to the records of a split, for `Dataset.grain` and `Dataset.trainer_dataset`."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .loaders import arrays, records
from .loaders.layout import Batch
from .loaders.naming import Names
from .loaders.options import LoaderOptions
from .manifest import Manifest, Split


def create_options(
    version_directory: str, manifest: Manifest, split: Split, names: Names, as_stored: Sequence[str]
) -> LoaderOptions:
    """Returns validated options for a caller that chooses the records and their order itself."""
    stored_names = [as_stored] if isinstance(as_stored, str) else list(as_stored)
    return LoaderOptions(
        version_directory, manifest, split, 1, shuffle=False, seed=0, epochs=1, names=names, as_stored=stored_names
    )


class RecordSource:
    """It is thread-safe, and pickles without its open shards."""

    def __init__(
        self, version_directory: str, manifest: Manifest, split: Split, names: Names, as_stored: Sequence[str] = ()
    ) -> None:
        self.options = create_options(version_directory, manifest, split, names, as_stored)
        records.check_shard_sizes(version_directory, split.shards)

    def __getstate__(self) -> dict[str, Any]:
        return {"options": self.options}

    def __len__(self) -> int:
        return self.options.split.records

    def read_batch(self, indices: Sequence[int], integer_type: type[np.integer], padding_row_count: int = 0) -> Batch:
        """Returns the records at `indices`, which may repeat, and then padding rows. Each shard is read once."""
        distinct_indices, rows = np.unique(np.array(indices, np.int64), return_inverse=True)
        record_count = len(distinct_indices)
        columns = self._reader.read_columns(distinct_indices, np.arange(record_count))
        batch = arrays.pad_columns(self.options, columns, record_count, record_count + padding_row_count, integer_type)
        rows = np.concatenate([rows, record_count + np.arange(padding_row_count)])
        return {name: values[rows] for name, values in batch.items()}

    @functools.cached_property
    def _reader(self) -> records.SplitReader:
        # Every shard stays open: closing one without an index would discard the offsets that its reader has found.
        options = self.options
        return records.SplitReader(options.version_directory, options.manifest, options.split, max_open_shards=None)
