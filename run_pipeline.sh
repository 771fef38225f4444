#!/usr/bin/env bash
# Builds a dataset, creating the virtual environment if necessary:
#
#   ./run_pipeline.sh [CONFIG] [options]
#
# Without CONFIG it builds the sample in configs/. The options are those of `tokenbeam build`.
set -euo pipefail

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
venv=$("$checkout/scripts/environment.sh")
if [[ $# -eq 0 || $1 == -* && $1 != -h && $1 != --help ]]; then
    has_config=false
    for argument in "$@"; do
        [[ $argument != -* && $argument != *=* && $argument == *.y*ml ]] && has_config=true
    done
    $has_config || set -- "$checkout/configs/classification.yaml" "$@"
fi
PATH=$venv/bin:$PATH exec "$venv/bin/python" -P -m tokenbeam.pipeline.cli build "$@"
