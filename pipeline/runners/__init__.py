"""Selects and configures the runner that Beam's options name. The graph is the same on every runner."""

from collections.abc import Sequence

from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions

from ...dataset.errors import ConfigError
from ...transforms.readers.base import SourceFile
from ...transforms.runtime.config import Config
from .base import Runner
from .cluster import ClusterRunner
from .flags import check_flags
from .local import LocalRunner

_LOCAL_RUNNER_NAMES = {"", "direct", "fnapi", "switchingdirect"}


def create_runner(beam_args: Sequence[str], config: Config, files: list[SourceFile], *, detach: bool) -> Runner:
    try:
        options = PipelineOptions(list(beam_args))
        name = (options.view_as(StandardOptions).runner or "").rpartition(".")[2].lower().removesuffix("runner")
        # Flink has options that only its Java side knows, and a template's launcher may add any.
        is_template = any(flag.startswith("--template_location") for flag in beam_args)
        check_flags(beam_args, allow_unknown=name not in _LOCAL_RUNNER_NAMES and (name != "dataflow" or is_template))
        options.get_all_options(drop_default=True, display_warnings=False)
    except SystemExit:
        raise ConfigError("Beam cannot parse its options. See the error above.") from None
    if name not in _LOCAL_RUNNER_NAMES:
        return ClusterRunner(name, options, config, files, detach=detach)
    if detach:
        raise ConfigError("--detach needs a cluster: a local job ends with its launcher.")
    return LocalRunner(options, beam_args, config, files)
