"""`${NAME}`, `${NAME:-default}` and `${date}` in a config's values."""

import os
import re
from datetime import datetime, timedelta
from typing import Any

from ...dataset.errors import ConfigError
from .credentials import reject_credential_variable

_VARIABLE = re.compile(r"\$(\$?)\{([^{}]*)\}")
_DATE = re.compile(r"date([+-]\d{1,5})?(?::(.+))?")


def expand_variables(value: Any, now: datetime) -> Any:
    if isinstance(value, dict):
        return {key: expand_variables(item, now) for key, item in value.items()}
    if isinstance(value, list):
        return [expand_variables(item, now) for item in value]
    return _VARIABLE.sub(lambda match: _expand_variable(match, now), value) if isinstance(value, str) else value


def _expand_variable(match: re.Match[str], now: datetime) -> str:
    if match[1]:
        return match[0][1:]
    if date := _DATE.fullmatch(match[2]):
        return (now + timedelta(days=int(date[1] or 0))).strftime(date[2] or "%Y-%m-%d")
    name, has_default, default = match[2].partition(":-")
    reject_credential_variable(name, os.environ.get(name) or default)
    if not (os.environ.get(name) or has_default):
        raise ConfigError(f"{match[0]}: the variable {name} is not set. Set it, or write ${{{name}:-DEFAULT}}.")
    return os.environ.get(name) or default
