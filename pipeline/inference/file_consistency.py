"""Checks that the sampled files are parts of one dataset."""

import itertools
from collections import Counter

from ...dataset.errors import ConfigError, format_value, format_values
from ...transforms.readers.batch import Batch
from ...transforms.readers.column_names import DIRECTORY_COLUMN
from .column_profile import ColumnProfile, format_column_names, profile_column
from .config_draft import ConfigDraft
from .inferred_task import InferredTask
from .label_inference import find_named_labels
from .sampling import Sample, read_values

_MIN_ROW_COUNT = 20
"""Fewer rows than this can be duplicates, or have one label, by chance."""


class SchemaMismatchError(ConfigError):
    """No single config can read all the files."""

    def __init__(self, first: Batch, second: Batch) -> None:
        schemas = [f"{batch.file.path} has {format_values(batch.names, 8)}" for batch in (first, second)]
        super().__init__(f"The files have different columns: {', and '.join(schemas)}. Pass the files of one dataset.")


def check_common_columns(sample: Sample) -> None:
    """Raise SchemaMismatchError if a file has no column in common with the first file."""
    first = sample.batches[0]
    for batch in sample.batches:
        if batch.names and not any(map(first.has_column, batch.names)):
            raise SchemaMismatchError(first, batch)


def check_files_match_task(sample: Sample, task: InferredTask, draft: ConfigDraft) -> None:
    """Raise SchemaMismatchError if a file lacks a column of `task`, and add questions on copies and missing labels."""
    for batch in sample.batches:
        for column in task.get_required_columns(is_held_out=batch.file.is_held_out):
            if not batch.has_column(column.name):
                raise SchemaMismatchError(
                    next(other for other in sample.batches if other.has_column(column.name)), batch
                )
    if duplicates := find_duplicate_batches([(batch, task) for batch in sample.train_batches]):
        names = [sample.selection.get_relative_path(batch.file.path) for batch in duplicates]
        draft.add_question(f"{format_values(names)} contain the same texts. Keep one of them in input.files.")
    if task.type in ("classification", "regression") and (label := task.columns["label"][0]).name != DIRECTORY_COLUMN:
        _check_label_values(sample, label, draft)


def find_duplicate_batches(batches: list[tuple[Batch, InferredTask]]) -> tuple[Batch, Batch] | None:
    """Find two versions of the same rows, such as train.csv and train.parquet, or a file and its subset."""
    batch_indices: dict[str, int] = {}
    for batch_index, (batch, task) in enumerate(batches):
        columns = task.get_required_columns(is_held_out=True)
        columns = columns[:1] if task.type == "chat" else columns
        keys = set(map(str, zip(*(read_values(batch, column.name) for column in columns), strict=True)))
        overlaps = Counter(batch_indices[key] for key in keys if key in batch_indices)
        for other_index, count in overlaps.most_common(1):
            other, _ = batches[other_index]
            if count >= max(0.9 * min(len(batch), len(other)), _MIN_ROW_COUNT):
                return other, batch
        batch_indices |= dict.fromkeys(keys, batch_index)
    return None


def _check_label_values(sample: Sample, label: ColumnProfile, draft: ConfigDraft) -> None:
    name = format_column_names([label])
    if sample.is_complete and len(label.distinct_texts) == 1 and len(label.texts) >= _MIN_ROW_COUNT:
        draft.add_question(f"{name} is {format_value(label.texts[0])} in every row. Check task.label and input.files.")
    held_out_batches = [batch for batch in sample.batches if batch not in sample.train_batches]
    for split, split_batches in itertools.groupby(held_out_batches, lambda batch: batch.file.split):
        first, *others = split_batches
        values = ColumnProfile(
            label.name, [value for batch in (first, *others) for value in read_values(batch, label.name)]
        )
        if not first.has_column(label.name):
            columns = [profile_column(key, read_values(first, key))[0] for key in first.names if key]
            train_names = {column.name for column in sample.columns}
            if renamed := [column for column in find_named_labels(columns) if column.name not in train_names]:
                draft.add_question(
                    f"The split {split} has {format_column_names(renamed)} instead of {name}, so it would be "
                    "unlabelled. Rename the column, in the file or with input.map."
                )
        elif sample.is_complete and len(label.distinct_texts) > 1 and _is_placeholder(values):
            draft.add_question(
                f"{name} is {format_value(values.texts[0])} in every row of the split {split}, which may be a "
                "placeholder. If so, remove the column from that split's files."
            )


def _is_placeholder(label: ColumnProfile) -> bool:
    """Return whether `label` is constant, and not a value that the build reads as unlabelled."""
    is_constant = len(label.texts) >= _MIN_ROW_COUNT and len(label.distinct_texts) == 1
    return is_constant and label.texts[0] not in ("", "-1", "-1.0")
