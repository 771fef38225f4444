"""Takes inputs through the steps of a build that turn a row into records. It filters, splits and shuffles nothing."""

import functools
import importlib.util
import tempfile
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...dataset import storage
from ...dataset.codec.base import DecodedColumns
from ...dataset.codec.example_encoder import Column
from ...dataset.errors import ConfigError
from ...dataset.manifest import Manifest
from ...dataset.ragged import Array, Padded, Ragged, compute_offsets
from ..columns import Columns
from ..hashing import mix_keys
from ..labels import LabelIndex, encode_labels
from ..readers.base import InputFileError
from ..tasks import parse_task
from ..tasks.base import METADATA_COLUMNS, Records, Task
from .input_batch import InputBatch, check_no_dropped_rows, convert_to_rows, list_inputs
from .saved_code import find_map_reference, import_user_code
from .saved_tokenizer import load_saved_tokenizer
from .task_adapters import create_adapter


class EncodedRecords(NamedTuple):
    columns: DecodedColumns
    input_indices: Array | None
    """Each record's index among the inputs. None if the task always gives an input exactly one record."""


class InputEncoder:
    """The task and the tokenizer of one version. It is thread-safe."""

    def __init__(self, version_directory: str, manifest: Manifest) -> None:
        self._version_directory, self._manifest = version_directory, manifest
        self._map_reference = find_map_reference(manifest)
        import_user_code([name for name in (self._map_reference, manifest.task) if name and ":" in name], manifest)
        task = parse_task(manifest.config["task"])
        self._adapter = create_adapter(task, load_saved_tokenizer(version_directory, manifest))

    def encode(self, inputs: Iterable[Any]) -> EncodedRecords:
        """Return at least one record for each of `inputs`, in order, or raise ConfigError."""
        try:
            batch = self._make_batch(list_inputs(inputs))
            rows, carried_columns = self._adapter.tokenize(batch), self._read_carried_columns(batch)
        except InputFileError as error:
            raise ConfigError(f"encode: {error}") from None
        check_no_dropped_rows(batch)
        columns, input_indices = self._make_records(self._make_examples(rows, batch))
        batch.drop_rows(np.bincount(input_indices, minlength=len(batch)) == 0, "the task gives it no record.")
        check_no_dropped_rows(batch)
        columns |= carried_columns.take(input_indices).columns
        return EncodedRecords(columns, None if type(self._adapter.task).expand is Task.expand else input_indices)

    def _make_batch(self, inputs: list[Any]) -> InputBatch:
        rows = convert_to_rows(inputs, self._adapter.list_input_columns(), takes_lists=self._adapter.takes_lists)
        if not self._map_reference:
            return InputBatch(rows)
        mapped = InputBatch(rows).apply_map(self._map_reference)
        check_no_dropped_rows(mapped, "\n  input.map gets each input as a row, so pass dicts that it can convert.")
        return InputBatch(mapped.rows.data)

    def _make_examples(self, rows: Columns, batch: InputBatch) -> Columns:
        """Give `rows` from `Task.tokenize` the columns that the stages would add, and expand them."""
        adapter, indices = self._adapter, np.arange(len(batch))
        weights = np.maximum(adapter.task.weights(rows, adapter.tokenizer), 1)
        label_codes, labels = encode_labels(rows.get("label"), batch)
        rows = rows.drop(*METADATA_COLUMNS).add(
            example_id=indices,
            key=mix_keys(self._manifest.config["seed"], indices),
            offset=compute_offsets(weights)[:-1],
        )
        if label_codes is not None:
            rows = rows.add(label=LabelIndex(self._manifest.labels).convert_codes(label_codes, [*labels.spellings]))
        return adapter.expand(rows).drop("offset")

    def _make_records(self, examples: Columns) -> tuple[DecodedColumns, Array]:
        """Return the features of `examples`, and each record's index among the inputs."""
        parts, input_indices = [], [np.zeros(0, np.int64)]
        for batch, features in self._adapter.make_records(examples) if len(examples) else []:
            parts.append(Columns(**{name: _materialize(column) for name, column in features.items()}))
            if "example_id" not in batch or len(parts[-1]) != len(batch):
                raise ConfigError(
                    f"encode: {self._manifest.task} does not write one record for each example, so its records cannot "
                    "be matched to the inputs. To pack sequences, derive the task from PackedTask."
                )
            input_indices.append(batch["example_id"])
        return Columns.concatenate(parts).columns if parts else {}, np.concatenate(input_indices)

    def _read_carried_columns(self, batch: InputBatch) -> Columns:
        """Return the carried columns that `batch` has, or the outputs of the `preprocessing_fn` if it has them all."""
        task = self._adapter.task
        types = {name: dtype for name, dtype in task.carried_types.items() if batch.has_column(name)}
        has_transform = bool(self._manifest.config["preprocessing_fn"])
        if has_transform and types != task.carried_types:
            return Columns()
        columns = task.model_copy(update={"carry": types}).read_carried_columns(batch).columns
        columns = self._transform(columns) if has_transform else columns
        return Columns(**{name: _materialize(column) for name, column in columns.items()})

    @functools.cached_property
    def _transform(self) -> Callable[[Records], Records]:
        if not importlib.util.find_spec("tensorflow_transform"):
            raise ConfigError(
                "encode needs tf.Transform, which runs on Python 3.13, to apply this version's preprocessing_fn. "
                "To get only the token features, omit the carried columns from the inputs."
            )
        from ...dataset.native_libraries import preload_triton

        preload_triton()
        from ..preprocessing import load_transform

        # TensorFlow cannot read every store, and opens the graph's assets lazily, so the copy lives as long as `self`.
        self._transform_copy = tempfile.TemporaryDirectory(prefix="tokenbeam-")
        storage.copy_directory(f"{self._version_directory}/transform_fn", f"{self._transform_copy.name}/transform_fn")
        return load_transform(self._transform_copy.name, self._adapter.task.carried_types)


@functools.lru_cache(maxsize=8)
def load_input_encoder(version_directory: str, version: str) -> InputEncoder:
    """`version` is part of the cache's key, because another version may have been moved to `version_directory`."""
    return InputEncoder(version_directory, Manifest.read(version_directory))


def _materialize(column: Column) -> Array | Ragged:
    """Return `column` as a shard's reader would, after the build has written it."""
    if isinstance(column, Padded):
        # `fill` may be negative while the values are unsigned.
        values = column.rows.values if column.rows.values.dtype.kind == "f" else column.rows.values.astype(np.int64)
        return _materialize(Ragged(values, column.rows.offsets).to_dense(column.width, column.fill))
    if isinstance(column, pa.Array):
        if pa.types.is_nested(column.type):
            return Ragged.from_arrow(column.cast(pa.large_list(pa.large_string())))
        strings: Array = column.cast(pa.large_string()).to_numpy(zero_copy_only=False)
        return strings
    if isinstance(column, Ragged):
        return Ragged(np.asarray(_materialize(column.values)), column.offsets)
    return column.astype(np.float32 if column.dtype.kind == "f" else np.int64, copy=False)
