"""A digest of the data that user code holds after its import, and of the environment variables that it names.

It detects changes in sources that no audit event reports: the environment, native file reads and network requests.
"""

import datetime
import fnmatch
import functools
import hashlib
import numbers
import os
import re
import sys
import types
from collections import UserDict, deque
from collections.abc import Collection, Container, Iterable, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from ...dataset.credentials import is_credential_name

_MAX_DEPTH = 100
_MIN_CREDENTIAL_LENGTH = 8
"""A shorter value could occur in unrelated data."""
_SCALAR_TYPES = (numbers.Number, PurePath, range, datetime.date, datetime.time, datetime.timedelta)
_PRIMITIVE_TYPES = {str, int, float, bool, types.NoneType}
_ALTERNATIVE_SEPARATOR = re.compile(r"\(\?:|[|()]")


def read_environment(patterns: Iterable[str]) -> dict[str, str]:
    """Return the environment variables whose names match the glob `patterns`, other than credentials."""
    names = {name for pattern in patterns for name in fnmatch.filter(os.environ, pattern)}
    return {name: os.environ[name] for name in sorted(names) if not is_credential_name(name)}


class StateHasher:
    """Hashes values by content, equally in every process. An object of any other library's type counts by type alone.

    Args:
        module_names: The user's modules. Their classes, instances and functions are hashed by the data that they hold.
        installation_directory: The temporary directory of the modules, which is removed from strings and paths.
        ignores_string_order: Whether to sort sequences of strings, dict items and the alternatives in `a|b`. If they
            were built from a set, their order depends on the process's hash seed.
    """

    def __init__(self, module_names: Container[str], installation_directory: str, ignores_string_order: bool) -> None:
        self._module_names, self._ignores_string_order = module_names, ignores_string_order
        credentials = {value for name, value in os.environ.items() if is_credential_name(name)}
        self._masked_strings = [
            installation_directory,
            *sorted((value for value in credentials if len(value) >= _MIN_CREDENTIAL_LENGTH), reverse=True),
        ]
        self._visited: dict[int, tuple[object, bytes]] = {}
        """The digest of each value by `id`. The value is retained so that its `id` is not reused."""

    def hash_module(self, module: types.ModuleType) -> str:
        """Return a hexadecimal digest of the globals of `module`."""
        return hashlib.sha256(self._hash_value(_select_attributes(vars(module)), 0)).hexdigest()

    def _hash_value(self, value: Any, depth: int) -> bytes:
        if id(value) in self._visited:
            return self._visited[id(value)][1]
        type_name = type(value).__qualname__.encode()
        self._visited[id(value)] = value, type_name  # A cycle ends here.
        content = self._encode_value(value, depth + 1) if depth < _MAX_DEPTH else b""
        digest = xxhash.xxh3_128_digest(type_name + b"\0" + content)
        self._visited[id(value)] = value, digest
        return digest

    def _encode_value(self, value: Any, depth: int) -> bytes:
        value_type = type(value)  # `isinstance` would read `__class__`, which evaluates a lazy proxy.
        if issubclass(value_type, str):
            is_unordered = self._ignores_string_order and "|" in value
            return self._encode_text(repr(sorted(_ALTERNATIVE_SEPARATOR.split(value))) if is_unordered else value)
        if issubclass(value_type, bytes | bytearray):
            return bytes(value)
        if issubclass(value_type, _SCALAR_TYPES):
            return self._encode_text(str(value))
        if issubclass(value_type, set | frozenset):
            return self._encode_items(value, depth, is_ordered=False)
        if issubclass(value_type, dict | UserDict | types.MappingProxyType):
            items = [self._encode_items(item, depth, is_ordered=True) for item in list(value.items())]
            return b"\0".join(sorted(items) if self._ignores_string_order else items)
        if issubclass(value_type, list | tuple | deque):
            is_pair = issubclass(value_type, tuple) and len(value) == 2  # Such as (old, new).
            is_unordered = self._ignores_string_order and not is_pair and all(type(item) is str for item in value)
            return self._encode_items(value, depth, is_ordered=not is_unordered)
        if issubclass(value_type, np.ndarray | np.generic) and not value.dtype.hasobject:
            content = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
            return f"{value.dtype}{value.shape}".encode() + xxhash.xxh3_128_digest(content.data)
        return self._encode_items(self._list_components(value), depth, is_ordered=True)

    def _encode_items(self, items: Collection[Any], depth: int, *, is_ordered: bool) -> bytes:
        if _PRIMITIVE_TYPES.issuperset(map(type, items)):
            text = repr(list(items)) if is_ordered else repr(sorted(map(repr, items)))
            if "|" not in text:
                return self._encode_text(text)
        digests = [self._hash_value(item, depth) for item in list(items)]
        return b"".join(digests if is_ordered else sorted(digests))

    def _encode_text(self, text: str) -> bytes:
        for masked_string in self._masked_strings:
            text = text.replace(masked_string, "***")
        return text.encode(errors="surrogatepass")

    def _list_components(self, value: Any) -> list[Any]:
        """Return the values that make up `value`, or an empty list if its type is opaque."""
        value_type, pandas = type(value), sys.modules.get("pandas")
        if value_type is re.Pattern:
            return [value.pattern, value.flags]
        if issubclass(value_type, np.ndarray | np.generic):
            return [value.shape, *value.ravel().tolist()]
        if issubclass(value_type, pa.Table | pa.RecordBatch):
            return [value.column_names, value.columns]
        if issubclass(value_type, pa.Array | pa.ChunkedArray):
            is_numeric = pa.types.is_primitive(value.type) and not value.null_count
            return [str(value.type), *([np.asarray(value)] if is_numeric else value.to_pylist())]
        if issubclass(value_type, pa.Scalar):
            return [value.as_py()]
        if pandas and issubclass(value_type, pandas.DataFrame):
            return [value.index, value.columns, [column.to_numpy() for _, column in value.items()]]
        if pandas and issubclass(value_type, pandas.Series):
            return [value.index, value.to_numpy()]
        if pandas and issubclass(value_type, pandas.Index | pandas.api.extensions.ExtensionArray):
            return [value.to_numpy()]
        if value_type is functools.partial:
            return [value.func, value.args, value.keywords]
        if issubclass(value_type, types.MethodType | types.BuiltinMethodType):
            return [value.__self__]
        if value_type in (staticmethod, classmethod) or value_type is functools._lru_cache_wrapper:
            return [value.__wrapped__]
        if value_type is types.CellType:
            return [] if value == types.CellType() else [value.cell_contents]
        if value_type is types.FunctionType and value.__module__ in self._module_names:
            return [value.__qualname__, value.__defaults__, value.__kwdefaults__, value.__closure__]
        if issubclass(value_type, type):
            return [_select_attributes(vars(value))] if value.__module__ in self._module_names else []
        if value_type is types.SimpleNamespace or value_type.__module__ in self._module_names:
            return [object.__getstate__(value)]  # The instance's dict and slots.
        return []


def _select_attributes(namespace: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Return the items of `namespace` by name, without those that Python defines, such as `__file__`."""
    return [(name, namespace[name]) for name in sorted(namespace) if not re.fullmatch(r"__\w+__", name)]
