"""Defaults and validation of Dataflow options. `prepare_options` submits no job."""

import sys
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from support import servers

from tokenbeam.dataset.errors import ConfigError
from tokenbeam.pipeline.runners import dataflow
from tokenbeam.pipeline.runners.cluster import list_worker_paths
from tokenbeam.transforms.readers.base import SourceFile

CHECKOUT = Path(__file__).parents[3]
CLOUD_OPTIONS = {"project": "my-project", "region": "europe-west4", "temp_location": "gs://bucket/tmp"}
STOCK_IMAGE = f"apache/beam_python{sys.version_info.major}.{sys.version_info.minor}_sdk:{beam.__version__}"


def prepare_options(paths=None, **overrides):
    options = PipelineOptions([f"--{name}={value}" for name, value in (CLOUD_OPTIONS | overrides).items() if value])
    dataflow.prepare_options(options, paths or [("output.path", "gs://bucket/out")])
    return options.get_all_options()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"region": None}, "Add your own --region=us-central1$"),
        ({"project": None, "temp_location": None}, "--project=my-project --temp_location=gs://"),
        ({"temp_location": "/tmp"}, "--temp_location=/tmp must be a directory in Cloud Storage"),
        ({"staging_location": "gs://bucket"}, "--staging_location=gs://bucket must be a directory"),
        ({"project": "1234"}, "not project number"),
        ({"job_name": "My Job"}, "Invalid job_name"),
        ({"paths": [("input.files", "/data/*.csv")]}, r"input.files is /data/\*.csv, .* --set input.files=gs://"),
        ({"setup_file": "absent/setup.py"}, "there is no .*absent/setup.py"),
        ({"requirements_file": "absent.txt"}, "there is no absent.txt"),
        ({"sdk_container_image": "apache/beam_python3.8_sdk:2.50.0"}, "has Python 3.8"),
    ],
)
def test_invalid_option_is_rejected_with_fix(overrides, message):
    with pytest.raises(ConfigError, match=message):
        prepare_options(**overrides)


@pytest.mark.parametrize("overrides", [{}, {"setup_file": "setup.py"}, {"sdk_container_image": STOCK_IMAGE}])
def test_checkout_is_staged_with_launcher_versions_without_custom_image(monkeypatch, overrides):
    monkeypatch.chdir(CHECKOUT)
    options = prepare_options(**overrides)
    assert Path(options["setup_file"]) == CHECKOUT / "setup.py"
    pins = Path(options["requirements_file"]).read_text().split()
    pinned_versions = dict(pin.split("==") for pin in pins)
    assert {"apache-beam", "numpy", "pyarrow", "tokenizers", "transformers"} <= pinned_versions.keys()
    assert pinned_versions == {name: metadata.version(name) for name in pinned_versions}
    assert not [pin for pin in pins if pin.startswith(("torch", "pytest", "boto3"))]
    assert options["save_main_session"] is False


def list_paths(*files, work=None):
    """Return the worker paths of a job that reads `files`, which are pairs of a source's name and a path."""
    config = SimpleNamespace(output=SimpleNamespace(path="gs://bucket/out", work=work))
    return list_worker_paths(
        config, [SourceFile(path, "", None, 0, "", "csv", None, source=name) for name, path in files]
    )


@pytest.mark.parametrize(
    "paths",
    [
        list_paths(("", "gs://bucket/train.csv"), ("", "s3://bucket/dev.csv"), ("", "gs://bucket/test.csv")),
        list_paths(("web", "gs://bucket/a.csv"), ("books", "s3://bucket/b.csv")),
        list_paths(("", "gs://bucket/a.csv"), work="s3://bucket/work"),
    ],
)
def test_workers_get_boto3_for_any_path_on_s3(paths):
    pins = Path(prepare_options(paths)["requirements_file"]).read_text().split()
    assert f"boto3=={metadata.version('boto3')}" in pins


@pytest.mark.parametrize(("lines", "added_lines"), [(["boto3-stubs"], ["boto3"]), (["six", "boto3==1.35.0"], [])])
def test_boto3_is_added_to_user_requirements(tmp_path, lines, added_lines):
    (path := tmp_path / "requirements.txt").write_text("\n".join(lines))
    options = prepare_options(list_paths(("", "s3://bucket/a.csv")), requirements_file=path)
    assert Path(options["requirements_file"]).read_text().split() == lines + added_lines
    assert path.read_text().split() == lines


def test_local_source_is_named():
    with pytest.raises(ConfigError, match=r"input\.sources\.books\.files is /data/b\.csv"):
        prepare_options(list_paths(("web", "gs://bucket/a.csv"), ("books", "/data/b.csv")))


def test_nothing_is_staged_with_custom_image():
    with servers.serve_registry({}) as name:
        options = prepare_options(sdk_container_image=name)
    assert options["sdk_container_image"] == name
    assert (options["setup_file"], options["requirements_file"], options["sdk_location"]) == (None, None, "container")


def test_wheel_install_requires_image(monkeypatch):
    monkeypatch.setattr(dataflow, "find_checkout_file", lambda name: None)
    with pytest.raises(ConfigError, match="add --sdk_container_image=IMAGE"):
        prepare_options()
