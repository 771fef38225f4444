"""Checks that a worker image has the launcher's Python and Beam versions, which it needs to unpickle the steps."""

import logging
import re
import sys
from importlib import metadata
from typing import Any

import apache_beam as beam
import google.auth
import requests
from google.auth.exceptions import GoogleAuthError
from google.auth.transport.requests import AuthorizedSession

from ...dataset.errors import ConfigError

_STOCK_IMAGE_NAME = re.compile(r"(^|/)beam_python(?P<Python>\d+\.\d+)_sdk(:(?P<Beam>\d+\.\d+\.\d+))?(:latest)?(@|$)")
_IMAGE_REFERENCE = re.compile(r"(?P<host>[^/]+[.:][^/]+)/(?P<repository>[^:@]+)(:(?P<tag>[^@]+))?(@(?P<digest>.+))?")
_VERSION_LABELS = {"Python": "tokenbeam.python", "Beam": "tokenbeam.beam"}
"""Set by the Dockerfile, and inherited by an image that is built on it."""

_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json"
)


def is_stock_beam_image(name: str) -> bool:
    """Return whether `name` is one of Beam's stock images, which lack tokenbeam."""
    return bool(_STOCK_IMAGE_NAME.search(name))


def check_image(name: str, authenticate: bool = True) -> None:
    expected = {"Python": f"{sys.version_info.major}.{sys.version_info.minor}", "Beam": beam.__version__}
    if match := _STOCK_IMAGE_NAME.search(name):
        actual = match.groupdict()
        fix = f"Use beam_python{expected['Python']}_sdk:{expected['Beam']}."
    else:
        labels = _fetch_labels(name, authenticate)
        actual = {component: labels.get(label) for component, label in _VERSION_LABELS.items()}
        arguments = " ".join(
            f"--build-arg {component.upper()}={version}"
            for component, version in (expected | {"tokenizers": metadata.version("tokenizers")}).items()
        )
        fix = f"Launch from the image, or rebuild it from the launcher's source of tokenbeam with {arguments}"
    for component, version in expected.items():
        if actual[component] and actual[component] != version:
            raise ConfigError(f"{name} has {component} {actual[component]}, and this machine has {version}. {fix}")
    if not all(actual.values()):
        logging.getLogger(__name__).warning(
            "Cannot read the versions in %s. It must have Python %s and Beam %s.", name, *expected.values()
        )


def _fetch_labels(name: str, authenticate: bool) -> dict[str, str]:
    """Fetch the labels of image `name` from its registry. Return {} on failure: workers may have more permissions."""
    reference = _IMAGE_REFERENCE.fullmatch(name)
    if not reference:
        return {}
    host = reference["host"]
    scheme = "http" if host.partition(":")[0] in ("localhost", "127.0.0.1") else "https"  # Docker's convention.

    def fetch_json(path: str) -> Any:
        url = f"{scheme}://{host}/v2/{reference['repository']}/{path}"
        response = session.get(url, headers={"Accept": _MANIFEST_TYPES}, timeout=20)
        if response.status_code == 404:
            raise ConfigError(f"There is no image {name}. Check its name, or push it.")
        response.raise_for_status()
        return response.json()

    try:
        with _create_session(host, authenticate) as session:
            manifest = fetch_json(f"manifests/{reference['digest'] or reference['tag'] or 'latest'}")
            if "manifests" in manifest:  # One for each platform, and attestations.
                images = [entry for entry in manifest["manifests"] if entry["platform"]["os"] == "linux"]
                manifest = fetch_json(f"manifests/{images[0]['digest']}")
            return dict(fetch_json(f"blobs/{manifest['config']['digest']}")["config"]["Labels"] or {})
    except (requests.RequestException, GoogleAuthError, LookupError):
        return {}


def _create_session(host: str, authenticate: bool) -> requests.Session:
    """Return a session for `host`, with Google credentials only if `authenticate` is set and `host` is Google's."""
    if not (authenticate and f".{host}".endswith((".pkg.dev", ".gcr.io"))):
        return requests.Session()
    credentials, _ = google.auth.default(scopes=["https://www.googleapis.com/auth/cloud-platform"])
    session: requests.Session = AuthorizedSession(credentials)
    return session
