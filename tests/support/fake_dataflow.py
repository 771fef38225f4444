"""A fake of Dataflow's job API on loopback, and a local executor for staged job graphs."""

import json
import queue
import subprocess
import sys
from contextlib import contextmanager

from support import servers
from tokenbeam.dataset import storage

JOBS_PATH = "/v1b3/projects/my-project/locations/europe-west4/jobs"
JOB_ID = "2027-01-02_03_04_05-678"

WORKER_SCRIPT = """
import sys
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability import python_urns
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

pipeline = beam_runner_api_pb2.Pipeline.FromString(sys.stdin.buffer.read())
for container in pipeline.components.environments.values():
    container.urn, container.payload = python_urns.EMBEDDED_PYTHON, b""
FnApiRunner().run_via_runner_api(pipeline, PipelineOptions([]))
"""


class FakeDataflowService:
    def __init__(self):
        self.requests = queue.Queue()
        """The body of each request to create a job."""
        self.state = "JOB_STATE_RUNNING"
        self.submission_error = None
        """The HTTP status with which to reject a submission."""
        self.poll_errors = []
        """HTTP statuses for the next requests for the job's state."""
        self.args = []

    def handle_request(self, method, path, body):
        path = path.partition("?")[0]
        if (method, path) == ("POST", JOBS_PATH):
            self.requests.put(body)
            return self.submission_error or {"id": JOB_ID, "clientRequestId": json.loads(body)["clientRequestId"]}
        if path == f"{JOBS_PATH}/{JOB_ID}" and self.poll_errors:
            return self.poll_errors.pop()
        failure = {"id": "1", "messageText": "Workflow failed.", "messageImportance": "JOB_MESSAGE_ERROR"}
        log = {"jobMessages": [failure | {"time": "2027-01-02T03:04:05Z"}] * (self.state == "JOB_STATE_FAILED")}
        pages = {
            f"{JOBS_PATH}/{JOB_ID}": {"id": JOB_ID, "currentState": self.state},
            f"{JOBS_PATH}/{JOB_ID}/messages": log,
        }
        return pages.get(path, 404)


@contextmanager
def serve_dataflow():
    service = FakeDataflowService()
    with servers.serve_json(service.handle_request) as port:
        service.args = [
            *["--runner=DataflowRunner", "--project=my-project", "--region=europe-west4"],
            *["--temp_location=gs://bucket/tmp", f"--dataflow_endpoint=http://localhost:{port}", "--no_auth"],
        ]
        yield service


def read_job_graph(job):
    return storage.read(job.environment.sdk_pipeline_options["options"]["pipelineUrl"])


def run_job_graph(job, python=sys.executable):
    """Run the staged graph in one isolated process, which has no model hub."""
    with servers.set_environment({"HF_HUB_OFFLINE": "1", "HF_HOME": "/absent"}):
        return subprocess.run(
            [python, "-I", "-c", WORKER_SCRIPT], input=read_job_graph(job), cwd="/", capture_output=True
        )
