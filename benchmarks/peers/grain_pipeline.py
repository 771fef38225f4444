"""Grain's usual pipeline: an ArrayRecord source, a global shuffle, a parser of `tf.train.Example`, and batching."""

import functools
import os
from collections.abc import Mapping
from typing import Any

import grain
import numpy as np
from array_record.python.array_record_module import ArrayRecordWriter
from tensorflow.core.example import example_pb2

from tokenbeam.dataset.codec.tfrecord import read_records
from tokenbeam.dataset.features import Feature


def create_pipelines(
    tfrecord_paths: list[str], directory: str, features: Mapping[str, Feature], batch_size: int
) -> dict[str, Any]:
    """Copies the records to `directory`, and returns an infinite pipeline for each setting that is worth trying."""
    paths = [f"{directory}/{index}.array_record" for index in range(len(tfrecord_paths))]
    for source_path, path in zip(tfrecord_paths, paths, strict=True):
        writer = ArrayRecordWriter(path, "group_size:1,uncompressed")  # The fastest setting for random access.
        with open(source_path, "rb") as stream:
            for records in read_records(stream):
                for record in records:
                    writer.write(record)
        writer.close()
    source = grain.sources.ArrayRecordDataSource(paths)  # It turns readahead off, which suits random access.
    dtypes = {name: feature.dtype for name, feature in features.items()}
    shuffled = grain.MapDataset.source(source).shuffle(seed=0).repeat()
    parsed = shuffled.map(functools.partial(_parse_record, dtypes=dtypes))
    # Grain's 16 reading threads only contend for the GIL when the files are in the page cache.
    batches = parsed.batch(batch_size).to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    workers = grain.MultiprocessingOptions(num_workers=len(os.sched_getaffinity(0)), per_worker_buffer_size=16)
    return {
        "default threads": parsed.to_iter_dataset().batch(batch_size),
        "no threads": batches,
        "a process for each core": batches.mp_prefetch(workers),
    }


def _parse_record(record: bytes, dtypes: Mapping[str, str]) -> dict[str, Any]:
    example, arrays = example_pb2.Example.FromString(record).features.feature, {}
    for name, dtype in dtypes.items():
        values = example[name].int64_list.value if dtype == "int64" else example[name].float_list.value
        arrays[name] = np.fromiter(values, np.int32 if dtype == "int64" else np.float32, len(values))
    return arrays
