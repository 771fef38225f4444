"""Recognising credentials, so that none is saved in a version or printed in a message."""

import os
import re

_TOKEN = (
    r"(?<![A-Za-z0-9])(?:(?:hf|api_org|gh[opsur])_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}"
    r"|sk-(?:[a-z0-9]+-)*(?=[\w-]*[A-Z])[\w-]{32,}|A[KS]IA[A-Z0-9]{16}\b|AIza[\w-]{35}|ya29\.[\w.-]{20,}"
    r"|xox[abeprs]-[\w-]{20,}|eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]+|Bearer [\w.~+/-]{20,})"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*"
)
_URI_USERINFO = r"(?<=://)(?:[^/\s@]+|[^/\s@:]+:(?!\d+/)[^\s@]+)(?=@)"
_URI_PARAMETER = (
    r"(?<=[?&])(?i:x-(?:amz|goog)-[\w-]+|(?:[\w-]*[_-])?(?:sig|key|auth)"
    r"|[\w-]*(?:signature|token|secret|password|credential|apikey|accesskeyid))=[^\s&'\"]+"
)
_CREDENTIAL = re.compile(f"{_TOKEN}|{_URI_USERINFO}")
_CREDENTIAL_NAME = re.compile(
    r"(^|_)(secrets?|password|passwd|passphrase|credentials?|authorization|apikey)(_|$)"
    r"|(^|_)(api|access|private|auth|account|hf|hub|huggingface)_key(_|$)"
    r"|(^|_)(hf|hub|huggingface|auth|oauth|access|api|bearer|session|security|refresh|github|gitlab)_?token(_|$)"
    r"|^(token|auth|cookies?|headers|proxies)$"
)
_ENVIRONMENT_VARIABLES = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_MIN_ENVIRONMENT_VALUE_LENGTH = 16
"""A shorter value is a placeholder, such as an emulator's `test`, and could occur in any path."""
_REDACTED = "***"


def is_credential_name(name: str) -> bool:
    """Return whether `name`, a key, variable or file stem in any case style, denotes a credential."""
    snake_case = re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z0-9]+", "_", name).lower()
    return bool(_CREDENTIAL_NAME.search(snake_case))


def contains_token(text: str) -> bool:
    """Return whether `text` holds an access token or private key in a well-known format."""
    return bool(re.search(_TOKEN, text))


def redact_credentials(text: str) -> str:
    """Return `text` with tokens, the credentials in URIs and those in the environment replaced by `***`."""
    for name in _ENVIRONMENT_VARIABLES:
        if len(value := os.environ.get(name, "")) >= _MIN_ENVIRONMENT_VALUE_LENGTH:
            text = text.replace(value, _REDACTED)
    text = _CREDENTIAL.sub(_REDACTED, text)
    return re.sub(r"://\S+", lambda uri: re.sub(_URI_PARAMETER, _REDACTED, uri[0]), text)
