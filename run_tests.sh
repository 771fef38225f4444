#!/usr/bin/env bash
# Runs the tests, creating the virtual environment if necessary. Options are passed to pytest:
#
#   ./run_tests.sh              the quick tests
#   ./run_tests.sh -m slow      the slow tests; CONTRIBUTING.md lists their requirements
set -euo pipefail

checkout=$(dirname "${BASH_SOURCE[0]}")
venv=$("$checkout/scripts/environment.sh" test)
cd "$checkout"
PATH=$venv/bin:$PATH exec "$venv/bin/python" -P -m pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal "$@"
