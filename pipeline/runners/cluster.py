"""Every runner except the local one. The job is submitted, and may outlive its launcher."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions, PortableOptions
from apache_beam.runners import create_runner
from apache_beam.runners.runner import PipelineState

from ...dataset import storage
from ...dataset.errors import ConfigError, TokenbeamError
from ...transforms.context import BuildContext
from ...transforms.readers.base import SourceFile
from ...transforms.runtime.config import Config
from ...transforms.runtime.lease import write_lease
from ..progress import Progress
from .base import Runner
from .polling import FinalState, format_runner_error, wait_for_pipeline_result

_REFUSAL_HTTP_STATUSES = (400, 401, 403, 404)
"""After any other error, such as a timeout, the service may have created the job."""


class ClusterRunner(Runner):
    is_local = False

    def __init__(
        self, name: str, options: PipelineOptions, config: Config, files: list[SourceFile], *, detach: bool
    ) -> None:
        super().__init__(options)
        try:
            self._runner = create_runner(options.get_all_options(drop_default=True)["runner"])
        except ValueError:
            raise ConfigError(f"--runner: Beam has no runner {name}. Try FlinkRunner or DataflowRunner.") from None
        self._backend = importlib.import_module(f"{__package__}.{name}") if name in ("flink", "dataflow") else None
        if self._backend:
            self._backend.prepare_options(options, list_worker_paths(config, files))
        self._is_template = bool(options.view_as(GoogleCloudOptions).template_location)
        self.waits_for_job = not (detach or self._is_template)
        self._outlives_launcher = options.view_as(PortableOptions).environment_type != "LOOPBACK"
        if detach and not self._outlives_launcher:
            raise ConfigError(
                "--detach needs a cluster with workers of its own: LOOPBACK workers exit with the launcher."
            )

    def start(self, context: BuildContext, progress: Progress) -> Callable[[], None] | None:
        pipeline = self.create_pipeline(context, self._runner)
        write_lease(context.layout.run_directory, context.spec.sequence, outlives_launcher=self._outlives_launcher)
        self.may_have_running_job = True
        with self._explain_interrupt(progress):
            result = self._submit_job(pipeline)
            if self._backend and not self._is_template and (job_url := self._backend.get_job_url(result, self.options)):
                progress.print_note(f"The job is at {job_url}")
        if not self.waits_for_job:
            return None
        progress.update("Running", None)
        return lambda: self._wait_for_job(context, result, progress)

    def handle_up_to_date(self) -> None:
        """Submit a trivial job if this is a Flex Template launch, which fails unless it writes a job graph."""
        if self._is_template:
            pipeline = beam.Pipeline(self._runner, self.options)
            _ = pipeline | "UpToDate" >> beam.Impulse() | beam.Map(len)
            self._submit_job(pipeline)

    def _submit_job(self, pipeline: beam.Pipeline) -> Any:
        try:
            return pipeline.run()
        except Exception as error:  # Each runner raises its own types.
            if getattr(error, "code", None) in _REFUSAL_HTTP_STATUSES:
                self.may_have_running_job = False
            hint = "\n  The cluster may have received it, so its files are kept." * self.may_have_running_job
            raise TokenbeamError(f"The job could not be submitted. {format_runner_error(error)}{hint}") from error

    def _wait_for_job(self, context: BuildContext, result: Any, progress: Progress) -> None:
        with self._explain_interrupt(progress):
            final_state = (
                self._backend.wait_for_job(result, self.options) if self._backend else wait_for_pipeline_result(result)
            )
        # Dataflow reports UPDATED for a job that another job has replaced, which uses the same files.
        self.may_have_running_job = final_state.state == PipelineState.UPDATED
        if final_state.state != PipelineState.DONE:
            raise explain_failure(final_state, context.monitor.read_error())

    @contextmanager
    def _explain_interrupt(self, progress: Progress) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            if self._outlives_launcher:
                progress.print_note(
                    "If the cluster has the job, it continues and will publish, unless you cancel it there."
                )
            raise


def list_worker_paths(config: Config, files: list[SourceFile]) -> list[tuple[str, str]]:
    """Return pairs of a config key and a path, for every file system on which workers use that key.

    Only the launcher reads the config, the user's modules, the tokenizer and `decontaminate.files`.
    """
    examples = {(file.source, storage.get_scheme(file.path)): file.path for file in reversed(files)}
    return [
        ("output.path", config.output.path),
        ("output.work", config.output.work or config.output.path),
        *((f"input.sources.{name}.files" if name else "input.files", path) for (name, _), path in examples.items()),
    ]


def explain_failure(final_state: FinalState, step_error: TokenbeamError | None) -> TokenbeamError:
    """Return the reason why a job ended in `final_state`. `step_error` is the last error that a step recorded.

    The runner may have retried that step successfully, so it is the reason only if the runner's message quotes it.
    """
    is_quoted = " ".join(str(step_error).split()) in " ".join(final_state.error_message.split())
    if step_error and is_quoted and final_state.state == PipelineState.FAILED:
        return step_error
    details = format_runner_error(final_state.error_message)
    hint = f"\n  The last error of a step, whose retry may have succeeded: {step_error}" if step_error else ""
    return TokenbeamError(f"The job failed. Its state is {final_state.state}. {details}".strip() + hint)
