import shutil

import numpy as np
import pytest
from support.builds import build_files, create_small_vocabulary, read_split_in_input_order
from support.readers import read_batches, read_rows

from tokenbeam.dataset.errors import ConfigError, TokenbeamError
from tokenbeam.pipeline.config import yaml_file
from tokenbeam.pipeline.inference import generate_config
from tokenbeam.transforms.config.sections import TfdsOptions
from tokenbeam.transforms.readers import tfds as tfds_reader


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    import tensorflow_datasets as tfds

    class Opinions(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.10.0")
        BUILDER_CONFIGS = (tfds.core.BuilderConfig(name="short"),)

        def _info(self):
            features = {
                "text": tfds.features.Text(),
                "label": tfds.features.ClassLabel(names=["worse", "better"]),
                "meta": {"score": tfds.features.Scalar(np.float32), "kind": tfds.features.ClassLabel(names=["x", "y"])},
                "words": tfds.features.Sequence(tfds.features.Text()),
            }
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, _):
            return {split: self._generate_examples(split) for split in ("train", "validation", "test")}

        def _generate_examples(self, split):
            for number in range(9):
                row = {"text": f"{split} é {number}", "words": ["w"] * (number % 2 if split == "train" else 1)}
                label = -1 if split == "test" else number % 2
                yield number, row | {"label": label, "meta": {"score": number / 4, "kind": 1}}

    prepared = Opinions(data_dir=tmp_path_factory.mktemp("tfds"))
    prepared.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False, num_shards=3))
    return prepared


def resolve_options(builder, name="opinions/short", **options):
    return tfds_reader.resolve_options(TfdsOptions(**{"name": name, "data_dir": str(builder.data_dir_root)} | options))


@pytest.mark.parametrize("split", ["train", "validation"])
def test_rows_match_tfds_reader(builder, split):
    expected = [
        (row["text"], row["label"], row["meta"]["score"], list(row["words"]))
        for row in builder.as_dataset(split).as_numpy_iterator()
    ]
    options = resolve_options(builder, splits={"train": split})
    result = read_rows(None, "text", "label", "meta.score", "words", values=True, tfds=options)
    assert sorted(result.rows) == sorted(expected)
    assert sorted(read_rows(None, "text", tfds=options).rows) == [f"{split} é {number}" for number in range(9)]


def test_splits_shards_and_labels(builder):
    options = resolve_options(builder)
    assert options.name == "opinions/short:1.10.0"
    batches = [batch for batch, _, _ in read_batches(None, ["text", "label"], tfds=options)]
    labelled = [(batch.file.split, batch.has_labels("label")) for batch in batches]
    assert labelled == [("dev", True)] * 3 + [("test", False)] * 3 + [("train", True)] * 3
    assert batches[0].rows.class_names == {"label": ["worse", "better"], "meta.kind": ["x", "y"]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "opinions"}, "not prepared.*has 'short'"),
        ({"name": "opinions/short:2.0.0"}, "not prepared.*has '1.10.0'"),
        ({"splits": {"dev": "valid"}}, "Did you mean 'validation'"),
    ],
)
def test_unknown_dataset_version_or_split_is_reported(builder, options, message):
    with pytest.raises(ConfigError, match=message):
        resolve_options(builder, **options)


def test_truncated_or_missing_shard_is_rejected(builder, tmp_path):
    shutil.copytree(builder.data_dir_root, tmp_path / "copy")
    options = resolve_options(builder, data_dir=str(tmp_path / "copy"))
    (shard,) = tmp_path.rglob("*train.tfrecord-00001-*")
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(TokenbeamError, match="00001-of-00003: it ends in the middle"):
        read_rows(None, "text", tfds=options)
    shard.unlink()
    with pytest.raises(ConfigError, match="has 2 of the 3 shards"):
        read_rows(None, "text", tfds=options)


def test_init_recognises_a_prepared_data_set(builder):
    config = yaml_file.parse_yaml(
        generate_config([f"{builder.data_dir_root}/opinions"], create_small_vocabulary()), "init"
    )
    assert config["input"] == {"tfds": {"name": "opinions/short:1.10.0", "data_dir": str(builder.data_dir_root)}}
    assert config["task"] == {"type": "classification", "text": "text", "label": "label", "max_length": 16}


@pytest.mark.slow
def test_build_preserves_splits_and_label_ids(builder, tmp_path):
    from tensorflow_datasets import ReadConfig

    source = {"tfds": {"name": "opinions/short", "data_dir": str(builder.data_dir_root)}}
    dataset = build_files(tmp_path, None, {"input": source})
    assert dataset.manifest.labels == ["worse", "better"]
    for split, tfds_split in {"train": "train", "dev": "validation", "test": "test"}.items():
        rows = builder.as_dataset(tfds_split, read_config=ReadConfig(interleave_cycle_length=1)).as_numpy_iterator()
        assert [record["label_ids"] for record in read_split_in_input_order(dataset, split)] == [
            row["label"] for row in rows
        ]
