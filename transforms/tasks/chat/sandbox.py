"""Compilation of a chat template with the settings, functions and restrictions that transformers uses."""

import json
from datetime import datetime
from typing import Any, NoReturn, override

import jinja2
from jinja2 import nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

FIXED_DATE = datetime(2025, 1, 1)
"""What `strftime_now` formats. The current date would make two builds of the same input differ."""


class Sandbox(ImmutableSandboxedEnvironment):
    """The environment in which transformers runs a chat template."""

    def __init__(self) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationBlock, "jinja2.ext.loopcontrols"])
        self.filters["tojson"] = _format_json
        self.globals |= {
            "raise_exception": _raise_template_error,
            "strftime_now": _format_fixed_date,
            "dict": _DictFactory(),
            "namespace": _PublicNamespace,
        }

    def compile_template(self, source: str) -> jinja2.Template:
        """Return the sandboxed template for `source`. Raises jinja2.TemplateSyntaxError."""
        template = self.from_string(source)
        template.globals = dict(template.globals)  # Each rendering copies them, which is slow for a ChainMap.
        return template

    @override
    def getattr(self, obj: Any, attribute: str) -> Any:
        """Skip the checks on `message.role` and `loop.first`, which always pass and take half of the rendering time."""
        if type(obj) is dict and attribute in ("role", "content") and attribute in obj:
            return obj[attribute]
        if type(obj) is LoopContext and attribute in ("first", "last", "index", "index0"):
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)


class _GenerationBlock(Extension):
    """Renders the body of `{% generation %}` in its own scope. The loss mask does not depend on these blocks."""

    tags = {"generation"}  # noqa: RUF012 (the base class declares it as an instance variable)

    @override
    def parse(self, parser: Parser) -> nodes.Node:
        line_number = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line_number)


class _DictFactory:
    """Replaces the `dict` class, whose unbound methods would let a template mutate its input."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> dict[Any, Any]:
        return dict(*args, **kwargs)

    def fromkeys(self, *args: Any) -> dict[Any, Any]:
        return dict.fromkeys(*args)


class _PublicNamespace(Namespace):
    """Rejects attribute names that start with an underscore, through which a template could define special methods."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        attributes = dict(*args, **kwargs)
        for name in attributes:
            _check_attribute_name(name)
        super().__init__(attributes)

    @override
    def __setitem__(self, name: str, value: Any) -> None:
        _check_attribute_name(name)
        super().__setitem__(name, value)


def _check_attribute_name(name: Any) -> None:
    if isinstance(name, str) and name.startswith("_"):
        raise SecurityError(f"the namespace attribute {name!r} starts with an underscore")


def _format_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _format_fixed_date(format: str) -> str:
    return FIXED_DATE.strftime(format)


def _raise_template_error(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
