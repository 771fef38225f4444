#!/usr/bin/env bash
# Prints the directory of a virtual environment that has this checkout and the given extras at the pinned versions:
#
#   scripts/environment.sh [EXTRA...]
#
# It creates or updates .venv with the Python version in .python-version, which uv finds or downloads.
#
#   PYTHON           the interpreter for a new .venv, instead of the one that uv selects
#   TOKENBEAM_VENV   an existing environment to print instead; nothing is installed in it
set -euo pipefail

if [[ -n ${TOKENBEAM_VENV:-} ]]; then
    echo "$TOKENBEAM_VENV"
    exit
fi
[[ ${PYTHON:-} != [^/]*/* ]] || PYTHON=$PWD/$PYTHON
cd "$(dirname "${BASH_SOURCE[0]}")/.."
venv=$PWD/.venv
python_version=$(<.python-version)
extras=$(IFS=,; echo "$*")
checksum=$(cat .python-version pyproject.toml setup.py constraints.txt <(echo "$PWD") | cksum | tr -d ' ')
marker_prefix=$venv/.installed-$checksum

exit_with_error() {
    echo "$1" >&2
    exit 1
}

# Runs outside the checkout, where a pyenv shim does not require the version in .python-version.
run_default_python() {
    (cd / && "${PYTHON:-python3}" "$@")
}

# has_required_version INTERPRETER
has_required_version() {
    [[ $("$1" --version 2>/dev/null) == "Python $python_version."* ]]
}

# Sets $uv. If uv is not installed, installs it in a temporary directory.
find_or_install_uv() {
    uv=$(command -v "$venv/bin/uv" || command -v uv) && "$uv" --version &>/dev/null && return
    temporary_directory=$(mktemp -d)
    trap 'rm -rf "$temporary_directory"' EXIT
    { run_default_python -m venv "$temporary_directory" &&
        "$temporary_directory/bin/python" -m pip install --quiet --disable-pip-version-check \
            "$(grep '^uv==' constraints.txt)"; } >&2 ||
        exit_with_error "Cannot install uv with ${PYTHON:-python3}. Install uv, or Python with its venv module."
    uv=$temporary_directory/bin/uv
}

if [[ ! -e $marker_prefix-$extras || ! -x $venv/bin/python ]]; then
    echo "Installing tokenbeam in $venv. The first installation takes a minute or two." >&2
    if ! has_required_version "$venv/bin/python"; then
        [[ -z ${PYTHON:-} ]] || has_required_version "$PYTHON" ||
            exit_with_error "PYTHON=$PYTHON is not Python $python_version, which the pins require. Change or unset it."
        if [[ -e $venv ]]; then
            compgen -G "$venv/.installed-*" >/dev/null ||
                exit_with_error "$venv does not have Python $python_version. Delete it, or set TOKENBEAM_VENV to use it."
            echo "Replacing $venv, which does not have Python $python_version." >&2
            rm -rf "$venv"
        fi
    fi
    find_or_install_uv
    # uv does not read pip's configuration, so pass it the certificates and the package index.
    export UV_SYSTEM_CERTS=1
    index_url=${PIP_INDEX_URL:-$(run_default_python -m pip config get global.index-url 2>/dev/null || true)}
    [[ -d $venv ]] || "$uv" venv --quiet --no-project --python "${PYTHON:-$python_version}" "$venv" >&2 ||
        exit_with_error "uv cannot find or download Python $python_version. Install it, or set PYTHON to its path."
    "$uv" pip install --quiet --python "$venv/bin/python" ${index_url:+--default-index "$index_url"} \
        --compile-bytecode --constraint constraints.txt --editable ".${extras:+[$extras]}" pip uv >&2
    "$venv/bin/python" -m compileall -q dataset pipeline transforms >&2
    "$venv/bin/python" -P -m tokenbeam.pipeline.precompile >&2
    touch "$marker_prefix-$extras" "$marker_prefix-"
fi
echo "$venv"
