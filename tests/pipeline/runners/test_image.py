import sys

import apache_beam as beam
import pytest
from support import servers

from tokenbeam.dataset.errors import ConfigError
from tokenbeam.pipeline.runners import image

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
MATCHING_LABELS = {"tokenbeam.python": PYTHON, "tokenbeam.beam": beam.__version__}


@pytest.mark.parametrize("has_index", [False, True])
def test_matching_image_passes_without_warning(has_index, caplog):
    with servers.serve_registry(MATCHING_LABELS, has_index) as name:
        image.check_image(name)
        image.check_image(f"{name}@sha256:linux")
    assert not caplog.text


@pytest.mark.parametrize("has_index", [False, True])
@pytest.mark.parametrize(("label", "message"), [("tokenbeam.python", "Python 2.7"), ("tokenbeam.beam", "Beam 2.7")])
def test_rejects_version_mismatch(has_index, label, message):
    with (
        servers.serve_registry(MATCHING_LABELS | {label: "2.7"}, has_index) as name,
        pytest.raises(ConfigError) as caught,
    ):
        image.check_image(name)
    assert f"{name} has {message}, and this machine has {MATCHING_LABELS[label]}" in str(caught.value)


@pytest.mark.parametrize("name", [f"apache/beam_python3.8_sdk:{beam.__version__}", f"beam_python{PYTHON}_sdk:2.50.0"])
def test_stock_image_is_checked_by_name(name):
    with pytest.raises(ConfigError, match=f"Use beam_python{PYTHON}_sdk:{beam.__version__}"):
        image.check_image(name)


def test_rejects_missing_image():
    with servers.serve_registry(MATCHING_LABELS) as name, pytest.raises(ConfigError, match="There is no image"):
        image.check_image(f"{name}0")


def test_unreadable_image_passes_with_warning(caplog):
    with servers.serve_registry(None) as unlabelled, servers.serve_json(lambda *request: 401) as port:
        for name in [
            unlabelled,
            f"127.0.0.1:{port}/private",
            f"127.0.0.1:{servers.find_free_ports(1)[0]}/down",
            "a/b:1",
        ]:
            image.check_image(name)
            assert f"Cannot read the versions in {name}. It must have Python {PYTHON}" in caplog.text


@pytest.mark.parametrize(
    ("host", "is_authenticated"),
    [("us-docker.pkg.dev", True), ("gcr.io", True), ("notgcr.io", False), ("gcr.io.example.com", False)],
)
def test_google_credentials_are_sent_only_to_google_registries(monkeypatch, host, is_authenticated):
    monkeypatch.setattr("google.auth.default", lambda scopes: ("credentials", None))
    assert hasattr(image._create_session(host, authenticate=True), "credentials") == is_authenticated
    assert not hasattr(image._create_session(host, authenticate=False), "credentials")
