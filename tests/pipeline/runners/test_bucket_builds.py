"""Config, input, tokenizer, work directory and output, all in Cloud Storage or S3."""

import json

import numpy as np
import pytest
from support import sample_jobs, servers, synthetic_datasets
from support.sample_jobs import TOKENBEAM

from tokenbeam.dataset import Dataset, storage
from tokenbeam.dataset.codec.shard_formats import open_shard
from tokenbeam.dataset.errors import ConfigError
from tokenbeam.dataset.ragged import Ragged
from tokenbeam.dataset.verify import verify_version
from tokenbeam.pipeline import build, cli

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def local_dataset(tmp_path_factory):
    return build(sample_jobs.write_job("classification", tmp_path_factory.mktemp("local")))


@pytest.fixture(scope="module", params=[servers.serve_gcs, servers.serve_s3], ids=["gcs", "s3"])
def bucket(request):
    with request.param() as bucket:
        yield bucket.uri


@pytest.fixture(scope="module")
def config(bucket, local_dataset):
    storage.copy_directory(f"{local_dataset.path}/tokenizer", f"{bucket}/tokenizer")
    output = sample_jobs.CONFIGS["classification"]["output"] | {"work": f"{bucket}/work"}
    return sample_jobs.write_job("classification", f"{bucket}/a job", tokenizer=f"{bucket}/tokenizer", output=output)


@pytest.fixture(scope="module")
def dataset(config):
    return build(config)


def test_shards_equal_local_build(dataset, bucket, local_dataset):
    assert dataset.path.startswith(f"{bucket}/a job/out/")
    assert sample_jobs.read_job_output(dataset.path) == sample_jobs.read_job_output(local_dataset.path)
    assert any(storage.walk(f"{bucket}/work"))


def test_unchanged_input_creates_no_version(dataset, config):
    assert build(config).path == dataset.path


@pytest.mark.parametrize("loader", ["numpy", "torch", "tf_data"])
def test_loader_output_equals_local_dataset(dataset, local_dataset, loader):
    actual, expected = (
        np.concatenate([batch["input_ids"] for batch in getattr(source, loader)("dev", batch_size=16)])
        for source in (dataset, local_dataset)
    )
    assert len(actual) >= dataset.split("dev").records
    np.testing.assert_array_equal(actual, expected)


def test_inspect(dataset, bucket, capsys):
    assert cli.run_command(["inspect", f"{bucket}/a job/out"]) == 0
    assert "input_ids" in "".join(capsys.readouterr())


def test_verify_detects_corrupt_shard(dataset, bucket, capsys):
    storage.copy_directory(dataset.path, f"{bucket}/copy")
    assert cli.run_command(["verify", f"{bucket}/copy"]) == 0
    shard = dataset.split("train").shards[3].path
    storage.write(f"{bucket}/copy/{shard}", storage.read(f"{dataset.path}/{shard}")[::-1])
    assert cli.run_command(["verify", f"{bucket}/copy"]) == 1
    assert shard in "".join(capsys.readouterr())


@pytest.mark.parametrize("format", ["array_record", "parquet", "megatron"])
def test_other_formats_equal_local_files_and_are_read_by_range(bucket, tmp_path, monkeypatch, format):
    ids = np.random.default_rng(0).integers(0, synthetic_datasets.VOCAB_SIZE, (8000, 256), np.uint16)
    splits = {"train": {"input_ids": Ragged.from_matrix(ids)}}
    remote, local = (
        synthetic_datasets.write_dataset(directory, splits, task="causal_lm", format=format)
        for directory in (f"{bucket}/{format}", tmp_path)
    )
    assert remote.manifest.shards == local.manifest.shards and verify_version(remote) == []

    store, request_sizes = storage.get_store(bucket), []
    read_chunk = store.read_chunk
    monkeypatch.setattr(store, "read_chunk", lambda *request: request_sizes.append(request[2]) or read_chunk(*request))
    [shard] = remote.manifest.shards
    actual = open_shard(remote.path, remote.manifest, shard).read_columns(np.array([3100]), np.array([4100]))
    np.testing.assert_array_equal(actual["input_ids"].values, ids[3100:4100].ravel())
    assert 0.9 < sum(request_sizes) / (shard.bytes / 8) < 1.5 and len(request_sizes) <= 4


def test_concurrent_builds_are_isolated_and_highest_sequence_is_latest(bucket):
    config = sample_jobs.write_job("classification", f"{bucket}/race")
    builds = [sample_jobs.start_job(TOKENBEAM, "build", config, f"--set=seed={seed}", "--json") for seed in (0, 1)]
    results = [json.loads(sample_jobs.wait_for_job(process).stdout) for process in builds]
    paths = [result["path"] for result in results]
    assert (
        sample_jobs.read_job_output(paths[0])
        == sample_jobs.build_expected_output("classification")
        != sample_jobs.read_job_output(paths[1])
    )
    assert [cli.run_command(["verify", path]) for path in paths] == [0, 0]
    latest, sequences = Dataset.open(f"{bucket}/race/out"), [Dataset.open(path).manifest.sequence for path in paths]
    assert latest.manifest.sequence == max(sequences)
    statuses = {result["path"] == latest.path: result["status"] for result in results}
    assert statuses[True] == "published"
    assert statuses[False] == "superseded" or sequences[0] != sequences[1]


def test_tf_transform_rejects_unreachable_work_directory(bucket):
    task = sample_jobs.CONFIGS["classification"]["task"] | {"carry": ["label"]}
    config = sample_jobs.write_job("classification", f"{bucket}/tft", task=task, preprocessing_fn="hooks:shout")
    with pytest.raises(ConfigError, match=r"set output\.work to a disk"):
        build(config)
