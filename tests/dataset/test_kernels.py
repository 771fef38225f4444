"""Compiles a kernel in subprocesses, as the launcher and its workers do."""

import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

from tokenbeam.dataset.codec import tfrecord
from tokenbeam.dataset.kernels import Input, kernel

RECORDS = [bytes(range(200, 200 + size)) for size in range(40)]
SCRIPT = f"""
import subprocess, sys
import pyarrow as pa
from tokenbeam.dataset.codec import tfrecord

framed = tfrecord.frame_records(pa.array({RECORDS}, pa.large_binary()))
print(tfrecord._frame_records.compile().stats.cache_misses.total(), framed.hex(), flush=True)
if sys.argv[1:]:
    subprocess.run(sys.orig_argv[:-1], check=True)
"""


def start_process(*arguments, **variables):
    command, environment = [sys.executable, "-P", "-c", SCRIPT, *arguments], os.environ | variables
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def list_compilation_counts(*processes):
    lines = [line.split() for process in processes for line in process.communicate()[0].splitlines()]
    assert {framed for _, framed in lines} == {tfrecord.frame_records(pa.array(RECORDS, pa.large_binary())).hex()}
    return sorted(int(count) for count, _ in lines)


@pytest.mark.slow
@pytest.mark.parametrize("features", ["", "+crc32"], ids=["without CRC instructions", "as in the image"])
def test_one_of_concurrent_processes_compiles(tmp_path, features):
    variables = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    assert list_compilation_counts(*[start_process(**variables) for _ in range(3)]) == [0, 0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("has_writable_home", [True, False])
def test_read_only_installation_compiles_once(tmp_path, has_writable_home):
    """The package's directory is removed from Numba's candidates, because permissions do not bind root."""
    (tmp_path / "file").touch()
    variables = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator,UserWideCacheLocator",
        "NUMBA_CACHE_DIR": "",
        "XDG_CACHE_HOME": str(tmp_path / ("cache" if has_writable_home else "file")),
        "TMPDIR": str(tmp_path),
    }
    assert list_compilation_counts(start_process("--start-worker", **variables)) == [0, 1]
    assert sorted(os.listdir(tmp_path)) == ["cache"] * has_writable_home + ["file"]


@kernel
def sum_values(values: Input[np.uint8 | np.int64]) -> int:
    total = 0
    for value in values:
        total += value
    return total


def test_kernel_accepts_only_annotated_types():
    assert sum_values(np.arange(10)[::2]) == sum_values(np.frombuffer(bytes([5, 15]), np.uint8)) == 20
    with pytest.raises(TypeError):
        sum_values(np.arange(10, dtype=np.int32))
