"""The real DataflowRunner, through staging in the Cloud Storage emulator and submission to a loopback endpoint."""

import hashlib
import json
import re
import subprocess
import sys
import time
import uuid
from pathlib import PurePosixPath

import apache_beam as beam
import pytest
from google.cloud import dataflow
from support import fake_dataflow, sample_jobs, servers
from support.sample_jobs import CHECKOUT, TOKENBEAM

from tokenbeam.dataset import storage
from tokenbeam.dataset.errors import ConfigError, TokenbeamError
from tokenbeam.pipeline import build
from tokenbeam.pipeline.runners import dataflow as dataflow_runner
from tokenbeam.pipeline.runners import polling

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def bucket():
    with servers.serve_gcs() as bucket:
        yield bucket.uri


@pytest.fixture
def directory(bucket):
    return f"{bucket}/{uuid.uuid4().hex}"


@pytest.fixture
def service():
    with fake_dataflow.serve_dataflow() as service:
        yield service


@pytest.fixture
def image():
    with servers.serve_registry({"tokenbeam.beam": beam.__version__}) as name:
        yield name


def get_submitted_job(service, launcher=None):
    """Return the submitted job, after checking it against the API's message types and Dataflow's documented limits."""
    while launcher and service.requests.empty():
        assert launcher.poll() is None, launcher.stderr.read()
        time.sleep(0.2)
    body = service.requests.get_nowait()
    job = dataflow.Job.from_json(body)  # An unknown field is an error.
    graph = fake_dataflow.read_job_graph(job)
    assert len(body) + len(graph) < 1 << 20  # A tenth of the limit. The tokenizer alone would be more.
    assert re.fullmatch("[a-z]([-a-z0-9]{0,1022}[a-z0-9])?", job.name)
    assert job.type_ == dataflow.JobType.JOB_TYPE_BATCH
    assert job.environment.temp_storage_prefix.startswith("storage.googleapis.com/bucket/tmp/")
    assert "use_runner_v2" in job.environment.experiments
    options = job.environment.sdk_pipeline_options["options"]
    assert options["pipelineProtoHash"] == hashlib.sha256(graph).hexdigest()
    assert not options["save_main_session"]
    return job


def list_staged_files(job):
    """Return the path of each file that `job` staged, by name."""
    (pool,) = job.environment.worker_pools
    return {entry.name: entry.location.replace("storage.googleapis.com/", "gs://") for entry in pool.packages}


def test_clean_environment_runs_job_from_staged_files(directory, service, tmp_path):
    launcher = sample_jobs.start_job(
        TOKENBEAM, "build", sample_jobs.write_job("classification", directory), *service.args
    )
    try:
        job = get_submitted_job(service, launcher)
        for name, path in list_staged_files(job).items():
            (tmp_path / name).write_bytes(storage.read(path))
        (requirements,) = {*tmp_path.glob("*.txt")} - {tmp_path / "submission_environment_dependencies.txt"}

        # What Beam's image holds, then what its boot program installs. The constraints only save downloads.
        uv, python = servers.find_program("uv"), tmp_path / "venv/bin/python"
        subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, tmp_path / "venv"], check=True)
        install = [uv, "pip", "install", "--quiet", "--system-certs", "-p", python, "-c", CHECKOUT / "constraints.txt"]
        subprocess.run([*install, f"apache-beam[gcp]=={beam.__version__}", "setuptools"], check=True)
        subprocess.run([*install, "-r", requirements], check=True)
        subprocess.run([*install, "--no-build-isolation", tmp_path / "workflow.tar.gz"], check=True)
        storage.delete([f"{directory}/hooks.py", f"{directory}/config.yaml"])
        worker = fake_dataflow.run_job_graph(job, python)
        assert worker.returncode == 0, worker.stderr.decode()
        assert launcher.poll() is None
    finally:
        service.state = "JOB_STATE_DONE"
    assert f"Published {directory}/out/" in sample_jobs.wait_for_job(launcher).stderr
    assert sample_jobs.read_job_output(f"{directory}/out") == sample_jobs.build_expected_output("classification")


def test_detached_job_needs_only_image(directory, service, image):
    options = [*service.args, f"--sdk_container_image={image}", "--max_num_workers=50", "--detach", "--json"]
    result = sample_jobs.run_job(TOKENBEAM, "build", sample_jobs.write_job("packed", directory), *options)
    assert f"/dataflow/jobs/europe-west4/{fake_dataflow.JOB_ID}?project=my-project" in result.stderr
    job = get_submitted_job(service)
    (pool,) = job.environment.worker_pools
    assert [entry.container_image for entry in pool.sdk_harness_container_images] == [image]
    assert pool.autoscaling_settings.max_num_workers == 50
    assert set(list_staged_files(job)) <= {"submission_environment_dependencies.txt"}
    assert job.environment.sdk_pipeline_options["options"]["sdk_location"] == "container"
    assert storage.stat(f"{directory}/out/LATEST") is None

    worker = fake_dataflow.run_job_graph(job)
    assert worker.returncode == 0, worker.stderr.decode()
    assert sample_jobs.read_job_output(json.loads(result.stdout)["path"]) == sample_jobs.build_expected_output("packed")
    assert storage.stat(f"{directory}/out/LATEST")


def test_worker_version_mismatch_is_reported(directory, service, image):
    config = sample_jobs.write_job("classification", directory)
    launcher = sample_jobs.start_job(TOKENBEAM, "build", config, *service.args, f"--sdk_container_image={image}")
    try:
        job = get_submitted_job(service, launcher)
        (path,) = (entry.path for entry in storage.walk(directory) if PurePosixPath(entry.path).name == "job.json")
        settings = json.loads(storage.read(path))
        settings["libraries"]["tokenbeam"] = "0.0.1"
        storage.write(path, json.dumps(settings))
        assert fake_dataflow.run_job_graph(job).returncode
    finally:
        service.state = "JOB_STATE_FAILED"
    assert "and the launcher 0.0.1" in sample_jobs.wait_for_job(launcher, status=1).stderr
    assert storage.stat(f"{directory}/out/LATEST") is None


def test_local_path_is_rejected_before_any_write(service, tmp_path):
    with pytest.raises(ConfigError, match="which Dataflow's workers cannot reach"):
        build(sample_jobs.write_job("packed", tmp_path), service.args)
    assert service.requests.empty()
    assert not [entry for entry in storage.walk(f"{tmp_path}/out") if entry.size > 1000]


def test_misspelled_option_is_rejected(directory, service):
    with pytest.raises(ConfigError, match="Did you mean '--max_num_workers'"):
        build(sample_jobs.write_job("packed", directory), [*service.args, "--max_num_worker5=9"])


def test_rejected_submission_is_reported_and_cleaned_up(directory, service, image):
    service.submission_error = 403
    with pytest.raises(TokenbeamError, match=r"The job could not be submitted\. 403"):
        build(sample_jobs.write_job("packed", directory), [*service.args, f"--sdk_container_image={image}"])
    assert service.requests.qsize() == 1
    assert not list(storage.walk(f"{directory}/out/.work/runs"))


def list_run_files(output_directory):
    return {PurePosixPath(entry.path).name for entry in storage.walk(f"{output_directory}/.work/runs")}


def test_rate_limited_polls_are_retried_until_the_job_fails(directory, service, image, monkeypatch):
    monkeypatch.setattr(dataflow_runner, "POLL_INTERVAL_SECONDS", 0.01)
    service.state, service.poll_errors = "JOB_STATE_FAILED", [429, 429, 429]
    with pytest.raises(TokenbeamError, match=r"Its state is FAILED\. Workflow failed"):
        build(sample_jobs.write_job("packed", directory), [*service.args, f"--sdk_container_image={image}"])
    assert service.poll_errors == []
    assert list_run_files(f"{directory}/out") == set()


@pytest.mark.parametrize("failure", ["polls fail", "interrupt", "ambiguous response"])
def test_job_with_unknown_state_keeps_its_files_and_publishes(directory, service, image, monkeypatch, failure):
    submit = beam.Pipeline.run

    def submit_and_interrupt(pipeline):
        monkeypatch.setattr(beam.Pipeline, "run", submit)  # Beam may call it recursively.
        submit(pipeline)
        raise KeyboardInterrupt

    monkeypatch.setattr(polling, "RETRY_TIMEOUT_SECONDS", 0)
    service.poll_errors = [429] * 100
    service.submission_error = 409 if failure == "ambiguous response" else None
    if failure == "interrupt":
        monkeypatch.setattr(beam.Pipeline, "run", submit_and_interrupt)
    with (
        pytest.raises(KeyboardInterrupt) if failure == "interrupt" else pytest.raises(TokenbeamError, match="are kept")
    ):
        build(sample_jobs.write_job("packed", directory), [*service.args, f"--sdk_container_image={image}"])

    (lease_path,) = (entry.path for entry in storage.walk(directory) if entry.path.endswith("/claim.json"))
    storage.write(lease_path, json.dumps(json.loads(storage.read(lease_path)) | {"time": 0}))
    worker = fake_dataflow.run_job_graph(get_submitted_job(service))
    assert worker.returncode == 0, worker.stderr.decode()
    assert sample_jobs.read_job_output(f"{directory}/out") == sample_jobs.build_expected_output("packed")
    assert json.loads(storage.read(lease_path))["time"] > 0, "the worker did not renew the lease"
