"""Reads one epoch through MaxText's input pipeline for each list of flags, and prints the batches as JSON.

It runs in MaxText's environment: `python FILE '[["flag=value", …], …]'`.
"""

import json
import sys
from pathlib import Path

import jax
import maxtext
import numpy as np
from maxtext.configs import pyconfig
from maxtext.input_pipeline.input_pipeline_interface import create_data_iterator

BASE_CONFIG = Path(maxtext.__file__).parent / "configs/base.yml"
CPU_FLAGS = ["hardware=cpu", "skip_jax_distributed_system=true", "enable_checkpointing=false", "log_config=false"]


def read_rows(iterator):
    rows = []
    for batch in iterator:
        columns = {name: np.asarray(values).tolist() for name, values in batch.items()}
        rows += [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return rows


def read_splits(flags):
    config = pyconfig.initialize(["train.py", str(BASE_CONFIG), "run_name=test", *CPU_FLAGS, *flags])
    mesh = jax.sharding.Mesh(np.reshape(jax.devices(), [1] * len(config.mesh_axes)), config.mesh_axes)
    return [read_rows(iterator) for iterator in create_data_iterator(config, mesh) if iterator is not None]


if __name__ == "__main__":
    print(json.dumps([read_splits(flags) for flags in json.loads(sys.argv[1])]))
