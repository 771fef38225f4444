"""Whole builds in each `output.format`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.builds import (
    build_files,
    create_small_vocabulary,
    make_config,
    make_rows,
    read_split,
    write_config,
    write_jsonl,
)
from tokenizers import Tokenizer

from tokenbeam.dataset.codec.shard_formats import open_shard
from tokenbeam.dataset.errors import ConfigError
from tokenbeam.dataset.verify import verify_version
from tokenbeam.pipeline import build
from tokenbeam.pipeline.cli import run_command

FORMATS = ["tfrecord", "array_record", "parquet", "megatron"]
NEW_FORMATS = FORMATS[1:]


def make_causal_keys(format):
    return {
        "tokenizer": {"name": create_small_vocabulary(), "options": {"eos_token": "[SEP]"}},
        "task": {"type": "causal_lm", "max_length": 8},
        "split": {"ratios": {"train": 0.98, "dev": 0.02}},
        "output.format": format,
        "output.shards": 3,
    }


@pytest.fixture(scope="module")
def rows_path(tmp_path_factory):
    return write_jsonl(tmp_path_factory.mktemp("formats") / "rows.jsonl", make_rows(300))


@pytest.fixture(scope="module")
def versions(rows_path):
    """One version of the same dataset for each format. The TFRecord version is the latest."""
    directory = Path(rows_path).parent
    built = {format: build_files(directory, rows_path, make_causal_keys(format)) for format in reversed(FORMATS)}
    return dict(reversed(built.items()))


def read_columns(data, split="train"):
    return [
        open_shard(data.path, data.manifest, shard).read_columns(np.array([0]), np.array([shard.records]))
        for shard in data.split(split).shards
    ]


def test_changing_the_format_writes_a_version_and_tokenizes_nothing(versions):
    assert [data.manifest.format for data in versions.values()] == FORMATS
    assert [data.manifest.work.tokenized_bytes > 0 for data in versions.values()] == [False, False, False, True]


def test_only_tfrecord_has_the_format_version_that_release_0_1_0_reads(versions):
    manifests = [json.loads(Path(data.path, "manifest.json").read_text()) for data in versions.values()]
    assert [manifest["format_version"] for manifest in manifests] == [1, 2, 2, 2]


def test_each_format_has_only_the_metadata_that_describes_it(versions):
    names = {"dataset_info.json", "input_meta_data", "README.md", "transformed_metadata/schema.pbtxt"}
    assert [sorted(names.intersection(data.manifest.files)) for data in versions.values()] == [
        ["dataset_info.json", "input_meta_data", "transformed_metadata/schema.pbtxt"],
        ["dataset_info.json", "transformed_metadata/schema.pbtxt"],
        ["README.md", "transformed_metadata/schema.pbtxt"],
        [],
    ]


def test_megatron_holds_whole_documents_in_the_same_splits(versions):
    data = versions["megatron"]
    tokenizer = Tokenizer.from_file(f"{data.path}/tokenizer/tokenizer.json")
    expected = [tokenizer.encode(row["text"]).ids for row in make_rows(300)]
    documents = {
        split: [ids for columns in read_columns(data, split) for ids in columns["input_ids"].to_lists()]
        for split in ("train", "dev")
    }
    assert sorted(documents["train"] + documents["dev"]) == sorted(expected) and max(map(len, expected)) > 8
    assert documents["train"] != [ids for ids in expected if ids in documents["train"]], "It is shuffled."
    packed_tokens = [
        token for record in read_split(versions["tfrecord"], "dev") for token in record["input_ids"] if token
    ]
    assert sorted(token for ids in documents["dev"] for token in ids) == sorted(packed_tokens) != []


@pytest.mark.parametrize("loader", ["numpy", "torch", "tf_data"])
def test_loaders_refuse_megatron(versions, loader):
    with pytest.raises(ConfigError, match="Megatron's own loader"):
        getattr(versions["megatron"], loader)("train", batch_size=2)


@pytest.mark.parametrize("format", NEW_FORMATS)
def test_commands_work(versions, format, capsys):
    data = versions[format]
    assert verify_version(data) == []
    assert run_command(["inspect", data.path, "--json", "--records", "1"]) == 0
    [record] = json.loads(capsys.readouterr().out)["records"]
    first_ids = read_columns(data)[0]["input_ids"]
    assert record["features"]["input_ids"] == (first_ids.to_lists() if format == "megatron" else first_ids.tolist())[0]
    assert run_command(["diff", versions["tfrecord"].path, data.path]) == 0
    assert "output.format" in capsys.readouterr().out
    assert "[SEP]" in Path(data.path, "report.html").read_text()


@pytest.mark.parametrize("format", NEW_FORMATS)
def test_dry_run_estimates_the_format(versions, rows_path, tmp_path, format, capsys):
    assert (
        run_command(["build", str(write_config(tmp_path, rows_path, make_causal_keys(format))), "--dry-run", "--json"])
        == 0
    )
    expected, split = json.loads(capsys.readouterr().out)["expected"]["train"], versions[format].split("train")
    assert expected["records"] == pytest.approx(split.records, rel=0.05)
    assert 0 < expected["bytes"] <= 1.05 * sum(shard.bytes for shard in split.shards)


def test_prune_deletes_every_file_of_each_format(versions, tmp_path):
    directory = shutil.copytree(Path(versions["tfrecord"].path).parent, tmp_path / "out")
    assert run_command(["prune", str(directory), "--keep", "1"]) == 0
    assert {path.name for path in directory.iterdir()} == {
        ".huggingface.yaml",
        ".work",
        versions["tfrecord"].manifest.version,
        "LATEST",
    }


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"output.format": "parquet", "output.compression": "gzip"}, "compression applies only to tfrecord"),
        ({"output.format": "megatron"}, "only the documents of causal_lm"),
        (
            {"output.format": "megatron", "task.type": "causal_lm", "task.packing": "none", "task.carry": ["label"]},
            "remove task.carry",
        ),
        ({"output.format": "parquet", "split.ratios": {"train": 0.5, "dev-a": 0.5}}, "rename it dev_a"),
    ],
)
def test_impossible_config_is_refused(tmp_path, rows_path, keys, message):
    with pytest.raises(ConfigError, match=message):
        build(make_config(tmp_path, rows_path, keys))
    assert not (tmp_path / "out").exists()


def test_carried_column_with_a_name_that_trl_reads_is_refused_at_launch(tmp_path):
    path = write_jsonl(tmp_path / "rows.jsonl", [{"text": "good", "labels": "a"}])
    keys = make_causal_keys("parquet") | {"task.packing": "none", "task.carry": ["labels"]}
    with pytest.raises(ConfigError, match="reserves the column 'labels'"):
        build_files(tmp_path, path, keys)
    assert not list(tmp_path.glob("out/.work/cache/*"))
