"""Runs the command line as `python -m tokenbeam.pipeline.cli`."""

from . import main

main()
