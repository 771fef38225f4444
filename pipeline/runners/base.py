"""The interface between the launcher and a runner."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import apache_beam as beam
from apache_beam.options.pipeline_options import DebugOptions, PipelineOptions, SetupOptions

from ...transforms.context import BuildContext
from ..graph import BuildDataset
from ..progress import Progress


class Runner(ABC):
    is_local: ClassVar[bool]
    waits_for_job = True
    """Whether the launcher blocks until the job ends."""
    may_have_running_job = False
    """True from the start of a job's submission until its final state is known. Its files must stay meanwhile."""

    def __init__(self, options: PipelineOptions) -> None:
        self.options = options
        options.view_as(SetupOptions).save_main_session = False  # No step depends on __main__.

    @property
    def forced_bucket_count(self) -> int:
        """`--experiments=tokenbeam_fan_out=N` forces two shuffle passes, which otherwise only a large input gets."""
        return int(self.options.view_as(DebugOptions).lookup_experiment("tokenbeam_fan_out", 0))

    @abstractmethod
    def start(self, context: BuildContext, progress: Progress) -> Callable[[], None] | None:
        """Start the job. Return a function that waits for it and raises its error, or None if the job is detached."""

    def handle_up_to_date(self) -> None:  # noqa: B027
        """Called in place of `start` when the dataset is up to date."""

    def create_pipeline(self, context: BuildContext, runner: Any = None) -> beam.Pipeline:
        pipeline = beam.Pipeline(runner, self.options)
        _ = pipeline | beam.Impulse() | BuildDataset(context)
        return pipeline
