"""Every task's records are the same in each format that holds records."""

from types import SimpleNamespace

import numpy as np
import pytest
from support import synthetic_datasets
from support.builds import CHECKOUT

from tokenbeam.dataset import Dataset
from tokenbeam.dataset.codec.shard_files import write_shard_files
from tokenbeam.dataset.codec.shard_formats import get_shard_format
from tokenbeam.dataset.manifest import Split
from tokenbeam.dataset.metadata import write_metadata
from tokenbeam.pipeline.cli.commands.dry_run import _create_context
from tokenbeam.pipeline.config import load_config
from tokenbeam.transforms.stages.sample import take_sample

pytestmark = pytest.mark.slow

CASES = [(path.stem, []) for path in sorted(CHECKOUT.glob("configs/*.yaml")) if path.stem != "pretraining"] + [
    ("causal_lm", ["task.packing=concat"]),
    ("causal_lm", ["task.packing=none", "task.carry=[text]"]),
    ("chat", ["task.packing=none", "task.pad=false"]),
]


def write_version(directory, batches, tokenizer, format):
    """Write `batches` as a version's only shard. One sample thus serves all formats, without a build for each."""
    manifest = synthetic_datasets.write_dataset(directory, {"dev": {"input_ids": np.zeros((1, 1), int)}}).manifest
    shard_format, features = get_shard_format(SimpleNamespace(format=format, compression="none")), batches[0].features
    options = {"split": "train", "shard_index": 0, "shard_count": 1, "tokenizer": tokenizer}
    shard = write_shard_files(str(directory), shard_format, batches, default_features=features, **options)
    manifest.format, manifest.features, manifest.labels = format, features, []
    manifest.splits = {"train": Split(records=shard.records, shards=[shard])}
    write_metadata(str(directory), manifest)
    return Dataset(str(directory), manifest)


def read_batches(data):
    strings = [name for name, feature in data.manifest.features.items() if feature.dtype == "string"]
    return [
        {name: (column.dtype, column.tolist()) for name, column in batch.items()}
        for batch in data.numpy("train", batch_size=3, as_stored=strings)
    ]


@pytest.mark.parametrize(("name", "overrides"), CASES)
def test_loader_gives_the_same_batches_as_from_tfrecord(tmp_path, name, overrides):
    __import__("transformers.models.auto.tokenization_auto")  # The tokenizer then loads without a subprocess.
    context = _create_context(load_config(CHECKOUT / f"configs/{name}.yaml", overrides), str(tmp_path / "sample"))
    sample = take_sample(context.files, context.block_tokenizer)
    batches = [batch.to_record_batch(context.config.task) for batch in sample.make_records()]
    expected, *others = (
        read_batches(write_version(tmp_path / format, batches, context.tokenizer.spec, format))
        for format in ("tfrecord", "array_record", "parquet")
    )
    assert expected and others == [expected, expected]
