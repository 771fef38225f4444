"""Installs the checkout without its pins into new environments, as a user would, and runs it there."""

import json
import os
import shutil
import subprocess
from importlib import metadata
from pathlib import Path

import pytest
from support import sample_jobs
from uv import find_uv_bin

from tokenbeam.dataset import Dataset
from tokenbeam.pipeline import build

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[2]
SAMPLE_CONFIG = "configs/classification.yaml"
# uv reads none of pip's configuration. PYTHONPATH would shadow the installed package.
ENVIRONMENT = {"UV_SYSTEM_CERTS": "1"} | {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

LOAD_SCRIPT = """
import json, sys
import google_crc32c
from tokenbeam.dataset import Dataset
from tokenbeam.dataset.verify import verify_version

assert google_crc32c.implementation == "c"
dataset = Dataset.open(sys.argv[1])
assert verify_version(dataset) == []
batches = getattr(dataset, sys.argv[2])("train", batch_size=8, shuffle=False)
if sys.argv[2] == "tf_data":
    batches = batches.as_numpy_iterator()
print(json.dumps([{name: values.tolist() for name, values in batch.items()} for batch in batches]))
"""


class Installation:
    """A copy of the checkout in `directory`, with a new virtual environment of `python_version`."""

    def __init__(self, directory, python_version):
        self.directory = directory
        for name in ["configs", "dataset", "pipeline", "transforms"]:
            shutil.copytree(CHECKOUT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__", "_engine"))
        for name in ["pyproject.toml", "setup.py", "README.md"]:
            shutil.copy(CHECKOUT / name, directory)
        (directory / ".python-version").write_text(python_version)  # Read by uv and by pyenv's shims.
        self.run_command(find_uv_bin(), "venv", "--no-project")
        assert self.run_program("python", "--version").stdout.startswith(f"Python {python_version}.")

    def run_command(self, *command, exit_code=0):
        result = subprocess.run(command, cwd=self.directory, env=ENVIRONMENT, capture_output=True, text=True)
        assert result.returncode == exit_code, result.stderr[-3000:]
        return result

    def run_program(self, name, *arguments, exit_code=0):
        return self.run_command(self.directory / ".venv/bin" / name, *arguments, exit_code=exit_code)

    def run_uv_pip(self, *arguments):
        return self.run_command(find_uv_bin(), "pip", *arguments, "--python", self.directory / ".venv").stdout

    def list_versions(self):
        return {package["name"]: package["version"] for package in json.loads(self.run_uv_pip("list", "--format=json"))}

    def load_batches(self, dataset, loader_name):
        return json.loads(self.run_program("python", "-P", "-c", LOAD_SCRIPT, dataset.path, loader_name).stdout)


@pytest.fixture(scope="module")
def pinned_dataset(tmp_path_factory):
    """The sample dataset, built with the pinned versions."""
    directory = tmp_path_factory.mktemp("pinned")
    shutil.copytree(CHECKOUT / "configs", directory / "configs")
    return build(directory / SAMPLE_CONFIG)


@pytest.fixture
def create_installation(tmp_path):
    yield lambda python_version: Installation(tmp_path, python_version)
    shutil.rmtree(tmp_path / ".venv", ignore_errors=True)  # Gigabytes, and pytest retains its last three runs.


def read_shards(dataset):
    shards = [shard for split in dataset.manifest.splits.values() for shard in split.shards]
    assert shards
    return {shard.path: Path(dataset.path, shard.path).read_bytes() for shard in shards}


def read_batches(dataset):
    batches = [
        {name: values.tolist() for name, values in batch.items()} for batch in dataset.numpy("train", 8, shuffle=False)
    ]
    assert batches
    return batches


def build_sample(installation):
    result = installation.run_program("tokenbeam", "build", SAMPLE_CONFIG, "--json")
    return Dataset.open(json.loads(result.stdout)["path"])


def write_preprocessing_config(directory):
    """Writes a config whose `preprocessing_fn` centers the column `price`, and returns its path."""
    rows = [{"text": f"row {index}", "label": index % 2, "price": index} for index in range(5)]
    (directory / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (directory / "features.py").write_text(
        "import tensorflow_transform as tft\n"
        "def center_price(inputs):\n"
        "    return {'centered': inputs['price'] - tft.mean(inputs['price'])}\n"
    )
    config = {
        "input": {"files": "rows.jsonl"},
        "tokenizer": "google-bert/bert-base-uncased",
        "task": {"type": "classification", "max_length": 8, "carry": {"price": "float32"}},
        "split": "none",
        "preprocessing_fn": "features:center_price",
        "output": {"path": "preprocessed"},
    }
    (directory / "preprocessing.yaml").write_text(json.dumps(config))
    return directory / "preprocessing.yaml"


def assert_builds_on_embedded_flink(installation, directory):
    """Runs Flink 2. The cluster of test_flink_builds.py is Flink 1."""
    installation.run_uv_pip("install", f"apache-beam=={metadata.version('apache-beam')}")  # As in .ci/tools.
    assert list(installation.directory.glob(".venv/lib/*/site-packages/tokenbeam/pipeline/runners/pom.xml"))
    config = sample_jobs.write_job("classification", directory, "parquet")
    result = installation.run_program("tokenbeam", "build", config, "--runner=FlinkRunner", "--flink_version=2.1")
    expected = sample_jobs.build_expected_output("classification", "parquet")
    assert sample_jobs.read_job_output(directory / "out") == expected
    assert "WARNING" not in result.stderr
    assert "Traceback" not in result.stderr


def test_wheel_on_python_3_13_builds_with_newest_libraries_and_on_flink(create_installation, pinned_dataset, tmp_path):
    installation = create_installation("3.13")
    installation.run_uv_pip("install", ".")
    assert read_shards(build_sample(installation)) == read_shards(pinned_dataset)
    installation.run_program("tokenbeam", "build", write_preprocessing_config(tmp_path))
    centered = Dataset.open(tmp_path / "preprocessed").head("train", 5)["centered"]
    assert sorted(centered.flatten()) == [-2, -1, 0, 1, 2]
    assert_builds_on_embedded_flink(installation, tmp_path / "flink")


def test_python_3_14_builds_the_same_shards_without_tf_transform(create_installation, pinned_dataset, tmp_path):
    installation = create_installation("3.14")
    installation.run_uv_pip("install", ".")
    assert not {"tensorflow-transform", "tfx-bsl"} & installation.list_versions().keys()
    assert read_shards(build_sample(installation)) == read_shards(pinned_dataset)
    assert installation.load_batches(pinned_dataset, "tf_data") == read_batches(pinned_dataset)
    result = installation.run_program("tokenbeam", "build", write_preprocessing_config(tmp_path), exit_code=2)
    assert "requires tf.Transform, which has no wheels for Python 3.14" in " ".join(result.stderr.split())


def test_loaders_only_install_on_python_3_15(create_installation, pinned_dataset):
    installation = create_installation("3.15")
    # A training host may have no compiler, so every dependency must have a wheel.
    wheels_only = ["--only-binary=:all:", "--no-binary=tokenbeam-dataset"]
    installation.run_uv_pip("install", *wheels_only, "./dataset")
    assert not {"apache-beam", "tensorflow", "torch", "transformers"} & installation.list_versions().keys()
    assert installation.load_batches(pinned_dataset, "numpy") == read_batches(pinned_dataset)

    installation.run_uv_pip("install", *wheels_only, "./dataset[gcs,s3]", "torch")
    assert installation.load_batches(pinned_dataset, "torch") == read_batches(pinned_dataset)
    installation.run_program("python", "-P", "-c", "from tokenbeam.dataset.storage import gcs, s3")


def test_loaders_only_install_uses_the_hosts_tensorflow(create_installation, pinned_dataset):
    installation = create_installation("3.13")
    # 2.20 is the newest version of tensorflow-tpu. It fails to import with NumPy 2.6, but does not declare that limit.
    installation.run_uv_pip("install", "tensorflow==2.20.0", "numpy<2.6")
    host_versions = installation.list_versions()
    installation.run_uv_pip("install", "./dataset")
    assert installation.list_versions().items() >= host_versions.items()
    assert installation.load_batches(pinned_dataset, "tf_data") == read_batches(pinned_dataset)
