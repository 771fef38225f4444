"""A user's `preprocessing_fn`, on the carried columns, through tf.Transform. Nothing else imports TensorFlow."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from tensorflow_transform.tf_metadata import schema_utils
from tfx_bsl.tfxio import tensor_adapter, tensor_representation_util

from ..dataset.codec.example_encoder import Column
from ..dataset.errors import ConfigError, format_value
from ..dataset.ragged import Ragged
from . import user_code
from .beam_stages import PCollection, PCollections, RunStage, StageFn
from .context import BuildContext
from .stages.elements import CarriedRows
from .stages.statistics import BuildStats, ExchangeStats
from .tasks.base import Records

_ARROW_TYPES = {"string": pa.large_binary(), "int64": pa.int64(), "float32": pa.float32()}
_ROWS_PER_BATCH = 4096


@dataclass
class AnalyzeCarriedColumns(beam.PTransform):
    """Takes `CarriedRows`. Returns one element, the directory with the saved `transform_fn`; and `BuildStats`."""

    context: BuildContext

    def expand(self, carried_rows: PCollection) -> PCollections:
        context, types = self.context, self.context.config.task.carried_types
        spec = {name: tf.io.FixedLenFeature([], tf.as_dtype(dtype)) for name, dtype in types.items()}
        adapter = tensor_adapter.TensorAdapterConfig(
            pa.schema([(name, pa.large_list(_ARROW_TYPES[dtype])) for name, dtype in types.items()]),
            tensor_representation_util.InferTensorRepresentationsFromSchema(
                schema_utils.schema_from_feature_spec(spec)
            ),
        )
        convert_fn = StageFn(context, lambda _, rows: _convert_to_record_batches(rows, types))
        batches, stats = carried_rows | "ToRecordBatches" >> RunStage(convert_fn, [pa.RecordBatch, BuildStats])
        with tft_beam.Context(temp_dir=context.layout.transform_temp_directory):
            try:
                transform_fn = (batches, adapter) | tft_beam.AnalyzeDataset(_UserFunction(context))
            except Exception as error:
                raise ConfigError(
                    f"{context.config.preprocessing_fn} raised {user_code.describe_exception(error)}"
                ) from error
        directory = context.layout.transform_directory
        saved = transform_fn | tft_beam.WriteTransformFn(directory)
        return saved | "Saved" >> beam.combiners.Count.Globally() | beam.Map(lambda _: directory), stats


@dataclass(frozen=True)
class _UserFunction:
    """Pickles with the context, so that a worker imports the user's module from the build's own copy."""

    context: BuildContext

    def __call__(self, inputs: dict[str, Any]) -> Any:
        return user_code.load_reference(self.context.config.preprocessing_fn or "")(inputs)


def load_transform(directory: str, types: dict[str, str]) -> Callable[[Records], Records]:
    """Return a function that applies the `transform_fn` in `directory` to carried columns of these `types`."""

    def transform(carried: Records) -> Records:
        inputs = {
            name: tf.constant(column.to_pylist() if isinstance(column, pa.Array) else column, types[name])
            for name, column in carried.items()
        }
        outputs = _load_transform_output(directory).transform_raw_features(inputs, drop_unused_features=True)
        return {name: _convert_to_column(name, outputs[name]) for name in sorted(outputs)}

    return transform


def _convert_to_record_batches(rows: CarriedRows, types: dict[str, str]) -> Iterator[pa.RecordBatch | ExchangeStats]:
    offsets = np.arange(len(rows.columns) + 1)
    batch = pa.record_batch(
        {
            name: pa.LargeListArray.from_arrays(offsets, pa.array(rows.columns[name]).cast(_ARROW_TYPES[dtype]))
            for name, dtype in types.items()
        }
    )
    for start in range(0, len(batch), _ROWS_PER_BATCH):
        yield batch.take(np.arange(start, min(start + _ROWS_PER_BATCH, len(batch))))
    yield ExchangeStats.for_received(CarriedRows.__name__, len(batch))


@functools.lru_cache(maxsize=1)
def _load_transform_output(directory: str) -> Any:
    return tft.TFTransformOutput(directory)


def _convert_to_column(name: str, tensor: Any) -> Column:
    if len(tensor.shape) > 2:
        raise ConfigError(f"preprocessing_fn: {format_value(name)} has more than a list for each row. Flatten it.")
    if isinstance(tensor, tf.SparseTensor):
        tensor = tf.RaggedTensor.from_value_rowids(tensor.values, tensor.indices[:, 0], tensor.dense_shape[0])
    if tensor.dtype == tf.string:
        return pa.array(
            tensor.to_list() if isinstance(tensor, tf.RaggedTensor) else tensor.numpy().tolist(),
            _get_string_type(tensor),
        )
    if isinstance(tensor, tf.RaggedTensor):
        return Ragged(tensor.values.numpy(), tensor.row_splits.numpy().astype(np.int64))
    return tensor.numpy()


def _get_string_type(tensor: Any) -> pa.DataType:
    return pa.large_binary() if len(tensor.shape) == 1 else pa.large_list(pa.large_binary())
