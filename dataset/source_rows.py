"""`Dataset.locate_records`: the input row of each record."""

import numpy as np

from .errors import ConfigError, format_value
from .features import Role, get_names_by_role
from .loaders.records import SplitReader
from .manifest import Manifest, Split
from .ragged import Array, compute_offsets

_TOKENS_PER_READ = 1 << 22


def locate_records(version_directory: str, manifest: Manifest, split_name: str, split: Split) -> dict[str, Array]:
    id_name = get_names_by_role(manifest.features).get(Role.EXAMPLE_ID)
    if id_name is None:
        raise ConfigError(
            f"The records of the task {format_value(manifest.task)} have no example_id, so their rows are unknown. "
            "Add a column that identifies the row to task.carry; a packed task then needs packing: none."
        )
    # An `example_id` counts the rows of the split's own files, or else of the files that the ratios divide.
    files = [file for file in manifest.inputs if file.split == split_name] or [
        file for file in manifest.inputs if file.split in (None, "train")
    ]
    if any(file.rows is None for file in files[:-1]):
        raise ConfigError(
            f"{version_directory} does not record the row count of each input file. Build it again, or read "
            "example_id with a loader: it counts the rows of all the split's files, in the order of their names."
        )
    example_ids = _read_scalars(version_directory, manifest, split, id_name)
    if manifest.incremental:  # A file keeps its ids when others are added or deleted.
        files = sorted((file for file in files if file.rows), key=lambda file: file.first_example_id or 0)
        first_rows = np.array([file.first_example_id for file in files], np.int64)
    else:
        first_rows = compute_offsets(np.array([file.rows for file in files[:-1]], np.int64))
    file_indices = np.searchsorted(first_rows, example_ids, "right") - 1
    paths = np.array([file.path for file in files], object)
    return {"example_id": example_ids, "file": paths[file_indices], "row": example_ids - first_rows[file_indices]}


def _read_scalars(version_directory: str, manifest: Manifest, split: Split, name: str) -> Array:
    """Returns the integer feature `name` of every record, without holding the other features of all in memory."""
    reader, values = SplitReader(version_directory, manifest, split), np.empty(split.records, np.int64)
    records_per_read = max(1, _TOKENS_PER_READ * split.records // max(split.tokens + split.padding, split.records, 1))
    for start in range(0, split.records, records_per_read):
        indices = np.arange(start, min(start + records_per_read, split.records))
        values[indices] = np.asarray(reader.read_columns(indices, indices - start)[name])
    return values
