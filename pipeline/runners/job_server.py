"""The JAR of Beam's job server for Flink, and the Java that it requires."""

import os
import re
import subprocess
import zipfile
from pathlib import Path

import apache_beam as beam
from apache_beam.utils.subprocess_server import JavaJarServer

from ...dataset.errors import ConfigError, TokenbeamError

_INSTALL_SCRIPT = Path(__file__).with_name("flink-install.sh")
_REPRESENTATIVE_CLASSES = (
    "org/apache/beam/runners/flink/FlinkJobServerDriver.class",
    "org/apache/flink/runtime/minicluster/MiniCluster.class",
)
_CLASS_VERSION_OFFSET = 44
"""The major version of a class file, minus this, is the Java version that it was compiled for."""


def install_jar(flink_version: str, location: str | None, cache_directory: str | None) -> str:
    """Return the local path of the job server: `location` if it is set, or else the one for `flink_version`.

    Maven is preferred to Beam's download, because it uses the user's mirror and credentials.
    """
    if location:
        if "://" not in location and not os.path.isfile(location):
            raise ConfigError(f"--flink_job_server_jar: there is no {location}.")
    else:
        command = ["bash", str(_INSTALL_SCRIPT), "job-server", flink_version, beam.__version__]
        if not (result := subprocess.run(command, stdout=subprocess.PIPE)).returncode:
            return os.fsdecode(result.stdout).strip()
        location = JavaJarServer.path_to_beam_jar(f":runners:flink:{flink_version}:job-server:shadowJar")
    try:
        return str(JavaJarServer.local_jar(location, cache_directory))
    except (OSError, RuntimeError) as error:
        raise TokenbeamError(
            f"Cannot download the job server of Beam {beam.__version__} for Flink {flink_version}: {error}\n  "
            f"Install Maven with a repository that has beam-runners-flink-{flink_version}, "
            "or set --flink_job_server_jar to a local JAR."
        ) from error


def read_required_java_version(jar_path: str) -> int:
    """Return the oldest Java that can load both Beam's and Flink's classes in `jar_path`."""
    try:
        with zipfile.ZipFile(jar_path) as jar:
            return max(int.from_bytes(jar.read(name)[6:8]) for name in _REPRESENTATIVE_CLASSES) - _CLASS_VERSION_OFFSET
    except (zipfile.BadZipFile, KeyError):
        raise ConfigError(
            f"{jar_path} is not Beam's job server for Flink. Delete it, or set --flink_job_server_jar to another JAR."
        ) from None


def get_java_version(java: str) -> int:
    """Return the major version of the program `java`."""
    try:
        output = subprocess.run([java, "-version"], capture_output=True, text=True, errors="replace").stderr
    except OSError:
        output = ""
    if not (match := re.search(r'version "(?:1\.)?(\d+)', output)):  # Java 8 is "1.8.0".
        raise ConfigError(
            f"Flink needs Java, and `{java} -version` fails. Install Java, or set --job_server_java_launcher to it."
        )
    return int(match[1])


def parse_jvm_description(description: str) -> int | None:
    """Return the major Java version in Flink's `description` of a JVM: NAME - VENDOR - SPECIFICATION/BUILD."""
    match = re.search(r" - (?:1\.)?(\d+)/", description)
    return int(match[1]) if match else None
