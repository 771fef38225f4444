"""Runs the command of each schedule in deploy/ the way its scheduler would."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest
from google.cloud import dataflow
from ruamel.yaml import YAML
from support import fake_dataflow, sample_jobs, servers
from support.sample_jobs import CHECKOUT, TOKENBEAM

from tokenbeam.dataset import Dataset, storage

OUTPUT = {"path": "out", "hosts": 24}
"""Gives the shards of the sample job without `output.shards`, which an incremental build refuses."""
FLEX_ENVIRONMENT = {
    "PROJECT": "my-project",
    "REGION": "europe-west4",
    "FOLDER": "gs://bucket/flex/",
    "ACCOUNT": "a@example.com",
}


def read_schedule_options(path):
    output = Dataset.open(path).manifest.config["output"]
    return output["keep"], output["incremental"]


@pytest.fixture
def config_path(tmp_path):
    """Writes a config and a local tokenizer in a directory whose name requires shell quoting."""
    from transformers import AutoTokenizer

    AutoTokenizer.from_pretrained("google-bert/bert-base-uncased").save_pretrained(tmp_path / "a job/tokenizer")
    return sample_jobs.write_job("classification", tmp_path / "a job", tokenizer="./tokenizer", output=OUTPUT)


@pytest.mark.slow
def test_crontab_builds_in_minimal_environment_and_prints_only_on_failure(config_path, tmp_path):
    crontab = (CHECKOUT / "deploy/crontab").read_text()
    (command,) = re.findall(r"^\d+ \d+ \* \* \* (.*)", crontab, re.M)
    assert "%" not in command  # cron would convert it to a newline.
    paths = {"CHECKOUT": str(CHECKOUT), "CONFIG": config_path, "LOG": str(tmp_path / "log")}
    assert set(re.findall(r"^(\w+)=", crontab, re.M)) == set(paths)
    cron_environment = {"HOME": str(tmp_path), "LOGNAME": "nobody", "PATH": "/usr/bin:/bin", "SHELL": "/bin/sh"}

    def run_cron_command():
        env = cron_environment | paths | {"TOKENBEAM_VENV": sys.prefix}
        streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
        return subprocess.check_output(["/bin/sh", "-c", command], env=env, cwd=tmp_path, text=True, **streams)

    assert run_cron_command() == ""
    assert "Published" in (tmp_path / "log").read_text()
    assert sample_jobs.read_job_output(tmp_path / "a job/out") == sample_jobs.build_expected_output("classification")
    assert read_schedule_options(tmp_path / "a job/out") == (7, True)
    os.remove(config_path)
    assert "config.yaml" in run_cron_command().splitlines()[-1]


@pytest.mark.slow
def test_cronjob_command_builds_dataset(config_path, tmp_path):
    spec = YAML().load(CHECKOUT / "deploy/cronjob.yaml")["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    (container,) = spec["containers"]
    assert container["command"] == [TOKENBEAM.name]
    arguments = [config_path if argument.startswith("gs://") else argument for argument in container["args"]]
    result = sample_jobs.run_job(TOKENBEAM, *arguments)
    assert read_schedule_options(json.loads(result.stdout)["path"]) == (7, True)


def capture_flex_commands(tmp_path, image, *arguments):
    """Returns the positional arguments and options of each gcloud and docker command that flex-template.sh runs."""
    for name in ["gcloud", "docker"]:
        (tmp_path / name).write_text(f'#!/usr/bin/env bash\nprintf "%q " {name} "$@"; echo\n')
        (tmp_path / name).chmod(0o755)
    env = FLEX_ENVIRONMENT | {"IMAGE": image, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    lines = subprocess.check_output([CHECKOUT / "deploy/flex-template.sh", *arguments], env=env, text=True).splitlines()
    return [
        (
            [argument for argument in command if not argument.startswith("--")],
            dict(argument[2:].split("=", 1) for argument in command if argument.startswith("--")),
        )
        for command in map(shlex.split, lines)
    ]


def test_run_launches_the_built_template(tmp_path):
    (_, docker_build), (docker_push, _), (template_arguments, template) = capture_flex_commands(
        tmp_path, "my/image:1", "build"
    )
    ((_, launch),) = capture_flex_commands(
        tmp_path, "my/image:1", "run", "gs://bucket/c.yaml", "seed=1 task.labels=[a,b]"
    )
    assert docker_build["tag"] == docker_push[-1] == template["image"] == "my/image:1"
    assert os.path.samefile(template["metadata-file"], CHECKOUT / "deploy/metadata.json")
    assert template_arguments[-1] == launch["template-file-gcs-location"] == "gs://bucket/flex/template.json"
    parameters = ["config=gs://bucket/c.yaml", "sdk_container_image=my/image:1", "set=seed=1 task.labels=[a,b]"]
    assert launch["parameters"].removeprefix("^;;^").split(";;") == parameters


@pytest.mark.slow
def test_cloud_scheduler_request_creates_a_job_on_every_launch(tmp_path):
    with servers.serve_gcs(), servers.serve_registry({}) as image, fake_dataflow.serve_dataflow() as service:
        config = sample_jobs.write_job("classification", "gs://bucket/job", output=OUTPUT)
        ((_, options),) = capture_flex_commands(tmp_path, image, "schedule", config, "'task.labels=[0, 1, 2]'")
        assert options["uri"].endswith("/v1b3/projects/my-project/locations/europe-west4/flexTemplates:launch")
        request = dataflow.LaunchFlexTemplateRequest.from_json(options["message-body"]).launch_parameter
        assert request.container_spec_gcs_path == "gs://bucket/flex/template.json"

        def launch_and_run_job(name):
            """Runs the launcher, then the job that it writes under `name`. Returns its stderr and the version path."""
            parameters = [f"--{key}={value}" for key, value in request.parameters.items()]
            service_arguments = [f"--job_name={request.job_name}", f"--template_location=gs://bucket/{name}/job_object"]
            result = sample_jobs.run_job(
                sys.executable, CHECKOUT / "deploy/flex_launcher.py", *service.args, *service_arguments, *parameters
            )
            worker = fake_dataflow.run_job_graph(dataflow.Job.from_json(storage.read(f"gs://bucket/{name}/job_object")))
            assert worker.returncode == 0, worker.stderr.decode()
            return result.stderr, Dataset.open("gs://bucket/job/out").path

        _, first = launch_and_run_job("first")
        assert sample_jobs.read_job_output(first) == sample_jobs.build_expected_output("classification")
        assert read_schedule_options(first) == (7, True)
        stderr, second = launch_and_run_job("second")
        assert f"Up to date: {first}" in stderr
        assert second == first
        assert service.requests.empty()
