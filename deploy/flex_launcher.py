"""The Flex Template entry point. Runs `tokenbeam build` with the template's parameters as its arguments.

Dataflow passes each parameter once, as `--name=value`, among Beam's options. So CONFIG arrives as `--config`,
and all overrides in one `--set`, which is split as a shell would split it.
"""

import argparse
import shlex
import sys

from tokenbeam.pipeline.cli import main


def create_cli_arguments(launcher_arguments: list[str]) -> list[str]:
    """Converts `launcher_arguments` from Dataflow to the arguments of the `tokenbeam` command."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--config", required=True)
    parser.add_argument("--set", type=shlex.split, default=[])
    parameters, beam_options = parser.parse_known_args(launcher_arguments)
    return ["build", parameters.config, *(f"--set={override}" for override in parameters.set), *beam_options]


if __name__ == "__main__":
    sys.argv[1:] = create_cli_arguments(sys.argv[1:])
    sys.exit(main())
