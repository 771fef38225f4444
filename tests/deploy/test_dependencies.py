"""Checks that every imported third-party module belongs to a declared dependency."""

import ast
import functools
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

CHECKOUT = Path(__file__).parents[2]
# These run in the environments of benchmarks/environments.py.
PEER_PATHS = [
    CHECKOUT / "benchmarks/peers",
    CHECKOUT / "tests/model_garden/garden.py",
    CHECKOUT / "tests/output_formats/read_megatron.py",
    CHECKOUT / "tests/trainers/read_maxtext.py",
]
# `backports` and `google` are namespace packages that many distributions share.
NAMESPACE_DISTRIBUTIONS = {
    "backports.zstd": "backports-zstd",
    "google.api_core": "google-api-core",
    "google.auth": "google-auth",
    "google.cloud.dataflow": "google-cloud-dataflow-client",
    "google.cloud.storage": "google-cloud-storage",
    "google.protobuf": "protobuf",
}
STANDARD_MODULES = sys.stdlib_module_names | {"compression"}  # New in Python 3.14.
get_distributions_by_package = functools.cache(metadata.packages_distributions)


def read_project(directory=CHECKOUT):
    return tomllib.loads((directory / "pyproject.toml").read_text())["project"]


def read_declared_names(extras):
    """Returns the names of tokenbeam's direct dependencies, including those of `extras`."""
    project = read_project()
    lines = project["dependencies"] + [line for extra in extras for line in project["optional-dependencies"][extra]]
    return {canonicalize_name(Requirement(line).name) for line in lines}


def list_absolute_imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def find_distribution_names(module):
    package = module.partition(".")[0]
    if package in ("backports", "google"):
        return {name for prefix, name in NAMESPACE_DISTRIBUTIONS.items() if f"{module}.".startswith(f"{prefix}.")}
    return set(map(canonicalize_name, get_distributions_by_package().get(package, [package])))


@pytest.mark.parametrize(
    ("directories", "extras"),
    [
        (["pipeline", "transforms", "deploy", "scripts"], []),
        (["dataset"], ["grain", "s3", "torch"]),
        (["tests", "examples"], ["test", "grain", "s3", "tfds", "torch"]),
        (["benchmarks"], ["benchmark", "grain", "torch"]),
    ],
)
def test_imported_libraries_are_declared(directories, extras):
    paths = [path for directory in directories for path in (CHECKOUT / directory).rglob("*.py")]
    local_names = {"tokenbeam", "benchmarks"} | {path.stem for path in (CHECKOUT / "tests").iterdir()}
    imports = {
        (str(path.relative_to(CHECKOUT)), module)
        for path in paths
        if not any(map(path.is_relative_to, PEER_PATHS))
        for module in list_absolute_imports(path)
        if module.partition(".")[0] not in STANDARD_MODULES | local_names
    }
    declared_names = read_declared_names(extras)
    assert imports
    assert {(path, module) for path, module in imports if not find_distribution_names(module) & declared_names} == set()


def test_both_distributions_have_the_same_version_and_python_requirement():
    full, loaders_only = read_project(), read_project(CHECKOUT / "dataset")
    assert (loaders_only["version"], loaders_only["requires-python"]) == (full["version"], full["requires-python"])
