"""Identifies the records in a loader's batches."""

import itertools

import numpy as np

PADDING = -1
FORMATS = ["tfrecord", "gzip", "array_record", "parquet"]


def get_record_ids(batches):
    """Return the `example_id` of each row of each of `batches`, or `PADDING`."""
    return [np.where(np.asarray(batch["is_real_example"]), batch["example_id"], PADDING).tolist() for batch in batches]


def get_global_batches(batches_by_host):
    """Return the record ids of each step on all hosts together, which must take the same number of steps."""
    return [list(itertools.chain(*step)) for step in zip(*map(get_record_ids, batches_by_host), strict=True)]
