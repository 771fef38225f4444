"""Dataflow options and job polling. Options are validated before submission, since a failed job costs minutes."""

import atexit
import logging
import os
import re
import secrets
import tempfile
import time
from importlib import metadata
from pathlib import Path

from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions, SetupOptions, WorkerOptions
from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator
from apache_beam.runners.dataflow.dataflow_runner import DataflowPipelineResult, DataflowRunner
from apache_beam.runners.runner import PipelineState
from packaging.requirements import Requirement

from ...dataset import storage
from ...dataset.errors import ConfigError
from . import image
from .checkout import find_checkout_file
from .polling import FinalState, poll_until_result

_REQUIRED_OPTIONS = {"project": "my-project", "region": "us-central1", "temp_location": "gs://my-bucket/tmp"}
"""The required options, with an example value. Without them, Beam would guess a region and create a bucket."""
POLL_INTERVAL_SECONDS = 5.0

_logger = logging.getLogger(__name__)


def prepare_options(options: PipelineOptions, paths: list[tuple[str, str]]) -> None:
    """Set defaults in `options`, and raise ConfigError for invalid ones. `paths` pairs config keys with paths."""
    cloud_options = options.view_as(GoogleCloudOptions)
    if missing := [
        f"--{name}={example}" for name, example in _REQUIRED_OPTIONS.items() if not getattr(cloud_options, name)
    ]:
        raise ConfigError(f"Dataflow needs more options. Add your own {' '.join(missing)}")
    for name in ("temp_location", "staging_location"):
        if (path := getattr(cloud_options, name)) and not (
            path.startswith("gs://") and "/" in path.removeprefix("gs://")
        ):
            raise ConfigError(f"--{name}={path} must be a directory in Cloud Storage, such as gs://my-bucket/tmp.")
    for key, path in paths:
        if storage.is_local(path):
            raise ConfigError(
                f"{key} is {path}, which Dataflow's workers cannot reach. Use a bucket: --set {key}=gs://my-bucket/…"
            )
    cloud_options.job_name = cloud_options.job_name or time.strftime(
        f"tokenbeam-%Y%m%d-%H%M%S-{secrets.token_hex(2)}", time.gmtime()
    )
    validator = PipelineOptionsValidator(options, DataflowRunner())
    if validator.is_service_runner() and (errors := validator.validate_cloud_options(cloud_options)):
        raise ConfigError(" ".join(errors))

    setup = options.view_as(SetupOptions)
    if setup.save_main_session is None:
        setup.save_main_session = False  # Nothing depends on __main__, and it may not pickle.
    worker_options = options.view_as(WorkerOptions)
    name = worker_options.sdk_container_image or worker_options.worker_harness_container_image
    if name:
        image.check_image(name, authenticate=not cloud_options.no_auth)
    if name and not image.is_stock_beam_image(name) and not setup.setup_file:
        if setup.sdk_location == "default":
            setup.sdk_location = "container"
    else:
        _stage_package(setup, uses_s3=any(storage.get_scheme(path) == "s3" for _, path in paths))


def get_job_url(result: DataflowPipelineResult, options: PipelineOptions) -> str | None:
    """Return the URL of the job's console page, or None if a template was written instead of a job."""
    if not getattr(result, "has_job", False):
        return None
    cloud_options = options.view_as(GoogleCloudOptions)
    return f"https://console.cloud.google.com/dataflow/jobs/{cloud_options.region}/{result.job_id()}?project={cloud_options.project}"


def wait_for_job(result: DataflowPipelineResult, options: PipelineOptions) -> FinalState:
    """Wait for the job's final state. Beam's `wait_until_finish` gives up at the first 429 response."""

    def get_final_state() -> str | None:
        state = result.state
        _logger.debug("The job's state is %s.", state)
        return state if PipelineState.is_terminal(state) else None

    state = poll_until_result(get_final_state, POLL_INTERVAL_SECONDS)
    if state != PipelineState.FAILED:
        return FinalState(state)
    try:
        # For a failed job, this waits for the error messages and selects the most informative one.
        DataflowRunner.poll_for_job_completion(result._runner, result, None)
    except Exception:
        _logger.info("Cannot get the failed job's messages.", exc_info=True)
    return FinalState(state, getattr(result._runner, "last_error_msg", None) or "See the job's page.")


def _stage_package(setup: SetupOptions, uses_s3: bool) -> None:
    """Configure workers to install tokenbeam from source at startup, with the launcher's library versions."""
    if not setup.setup_file and not setup.extra_packages:
        setup.setup_file = find_checkout_file("setup.py")
        if not setup.setup_file:
            raise ConfigError(
                "Dataflow's workers need tokenbeam. Build its Dockerfile and add --sdk_container_image=IMAGE, "
                "or add --setup_file=CHECKOUT/setup.py."
            )
    if setup.setup_file:
        setup.setup_file = os.path.abspath(setup.setup_file)  # Beam fails on a bare "setup.py".
        if not os.path.isfile(setup.setup_file):
            raise ConfigError(f"--setup_file: there is no {setup.setup_file}. Name setup.py in tokenbeam's checkout.")
    if not setup.requirements_file:
        requirements = [Requirement(line) for line in metadata.requires("tokenbeam") or []]
        names = [
            requirement.name
            for requirement in requirements
            if not requirement.marker or requirement.marker.evaluate({"extra": ""})
        ]
        _set_requirements(setup, [f"{name}=={metadata.version(name)}" for name in names + ["boto3"] * uses_s3])
        setup.requirements_cache = setup.requirements_cache or "skip"  # Otherwise Beam uploads 1 GB of wheels.
    elif not os.path.isfile(setup.requirements_file):
        raise ConfigError(f"--requirements_file: there is no {setup.requirements_file}.")
    elif uses_s3:
        lines = Path(setup.requirements_file).read_text().splitlines()
        if not any(re.match(r"\s*boto3(?![\w.-])", line, re.IGNORECASE) for line in lines):
            _set_requirements(setup, [*lines, "boto3"])  # Without a version, which might conflict with `lines`.


def _set_requirements(setup: SetupOptions, lines: list[str]) -> None:
    with tempfile.NamedTemporaryFile("w", prefix="tokenbeam-", suffix=".txt", delete=False) as requirements_file:
        requirements_file.writelines(f"{line}\n" for line in lines)
    atexit.register(os.remove, requirements_file.name)
    setup.requirements_file = requirements_file.name
