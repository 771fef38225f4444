"""Rendering many conversations in one run of a template, with a column of values in place of each content.

A `Column` is opaque. Each operation on it either calls the real function for every row, or raises. If the rows disagree
on a result that can affect control flow, the run is aborted and repeated for each subset of rows that agree.
"""

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from types import BuiltinMethodType, NoneType
from typing import Any, NoReturn, override

import jinja2
from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.filters import sync_do_join
from jinja2.runtime import Context

from .sandbox import Sandbox

MIN_ROW_COUNT = 8
"""For fewer rows, separate renderings are about as fast."""
_MAX_PARTITION_DEPTH = 16
"""Bounds the number of aborted runs that include a given row."""
_CONSTANT_TYPES = (str, int, float, NoneType, tuple, slice, jinja2.Undefined)
_FILTER_CONTEXT_TYPES = (jinja2.Environment, nodes.EvalContext, Context)


class _UnsupportedOperationError(Exception):
    """A template used a `Column` in a way that is not evaluated for each row. No Jinja filter catches this type."""


class _DivergenceError(Exception):
    """An operation's results differ between rows. Rows with equal `keys` agree."""

    def __init__(self, keys: Sequence[Hashable]) -> None:
        self.keys = keys


def render_columns(
    render: Callable[[list["Column"]], Any], rows: Sequence[Sequence[str]], depth: int = 0
) -> list[str | None]:
    """Return the output of `render` for each of `rows`, or None for a row that requires a separate rendering.

    `render` runs a `ColumnSandbox` template, with one `Column` for each index of the equally long `rows`.
    """
    texts: list[str | None] = [None] * len(rows)
    if len(rows) < MIN_ROW_COUNT or depth > _MAX_PARTITION_DEPTH:
        return texts
    try:
        output = render([*map(Column, zip(*rows, strict=True))])
    except _DivergenceError as divergence:
        keys = divergence.keys
    except Exception:  # A separate rendering succeeds, or reports the error for the row that causes it.
        return texts
    else:
        return list(output.values) if isinstance(output, Column) else [output] * len(rows)
    partitions = defaultdict(list)
    for index, key in enumerate(keys):
        partitions[key].append(index)
    for indices in partitions.values():
        for index, text in zip(indices, render_columns(render, [rows[i] for i in indices], depth + 1), strict=True):
            texts[index] = text
    return texts


class _Opaque:
    """Raises for the operations that `object` would answer with a default."""

    def _reject_operation(self, *_: Any) -> NoReturn:
        raise _UnsupportedOperationError

    __eq__ = __ne__ = __hash__ = __str__ = __repr__ = __iter__ = __len__ = _reject_operation


class Column(_Opaque):
    """One value for each row: all are `str`, or all are `int`."""

    __hash__ = _Opaque._reject_operation

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = values

    def __bool__(self) -> bool:
        return bool(_apply_to_rows(bool, self))

    def __contains__(self, item: Any) -> Any:
        return _apply_to_rows(operator.contains, self, item)

    def __getitem__(self, index: slice) -> Any:
        return _apply_to_rows(operator.getitem, self, index)

    @override
    def __eq__(self, other: object) -> Any:
        return _apply_to_rows(operator.eq, self, other)

    @override
    def __ne__(self, other: object) -> Any:
        return _apply_to_rows(operator.ne, self, other)

    def __lt__(self, other: Any) -> Any:
        return self._compare_integers(operator.lt, other)

    def __le__(self, other: Any) -> Any:
        return self._compare_integers(operator.le, other)

    def __gt__(self, other: Any) -> Any:
        return self._compare_integers(operator.gt, other)

    def __ge__(self, other: Any) -> Any:
        return self._compare_integers(operator.ge, other)

    def _compare_integers(self, compare: Callable[[Any, Any], Any], other: Any) -> Any:
        if type(self.values[0]) is str:  # Jinja's `sort` and `max` lowercase a `str` first, but not a `Column`.
            raise _UnsupportedOperationError
        return _apply_to_rows(compare, self, other)


class _ColumnMethod(_Opaque):
    """The method `name` of each value of `column`."""

    def __init__(self, column: Column, name: str) -> None:
        self._column, self._function = column, getattr(type(column.values[0]), name)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return _apply_to_rows(self._function, self._column, *arguments, **keywords)


def _apply_to_rows(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Call `function` for each row if one of `arguments` is a `Column`, and otherwise once."""
    if any(isinstance(value, _Opaque) for value in keywords.values()):
        raise _UnsupportedOperationError
    if not any(isinstance(argument, _Opaque) for argument in arguments):
        return function(*arguments, **keywords)
    for argument in (*arguments, *keywords.values()):  # The first row would exhaust an iterator, for example.
        if not isinstance(argument, (Column, *_CONSTANT_TYPES, *_FILTER_CONTEXT_TYPES)):
            raise _UnsupportedOperationError
    function = functools.partial(function, **keywords) if keywords else function
    return _merge_results([*map(function, *map(_iter_values, arguments))])


def _iter_values(value: Any) -> Iterator[Any]:
    return iter(value.values) if isinstance(value, Column) else itertools.repeat(value)


def _merge_results(results: Sequence[Any]) -> Any:
    """Return one value that represents `results`, which has an element for each row."""
    if len({*map(type, results)}) > 1:
        raise _DivergenceError([*map(type, results)])
    first = results[0]
    if type(first) in (str, int):
        return first if results.count(first) == len(results) else Column(results)
    if type(first) is bool and (not first) in results:
        raise _DivergenceError(results)
    if type(first) in (bool, NoneType, jinja2.Undefined):
        return first
    if type(first) not in (list, tuple):
        raise _UnsupportedOperationError
    if len({*map(len, results)}) > 1:
        raise _DivergenceError([*map(len, results)])
    return type(first)(map(_merge_results, zip(*results, strict=True)))


def _concatenate(parts: Iterable[Any]) -> Any:
    """Return `parts` joined: a `Column` if one of them is, and otherwise a `str`."""
    parts = list(parts)
    if not any(isinstance(part, Column) for part in parts):
        return "".join(parts)
    return Column([*map("".join, zip(*map(_iter_values, parts), strict=False))])


def _convert_to_text(value: Any) -> Any:
    if not isinstance(value, Column):
        return str(value)
    return value if type(value.values[0]) is str else _apply_to_rows(str, value)


class _ColumnCodeGenerator(CodeGenerator):
    """Replaces the calls of `str` for `{{ … }}` and `~`. With autoescaping they remain, and raise for a `Column`."""

    @override
    def _output_child_pre(self, node: nodes.Expr, frame: Frame, finalize: Any) -> None:
        if frame.eval_ctx.volatile or frame.eval_ctx.autoescape:
            super()._output_child_pre(node, frame, finalize)
        else:
            self.write("environment.convert_to_text(")

    @override
    def visit_Concat(self, node: nodes.Concat, frame: Frame) -> None:
        if frame.eval_ctx.volatile or frame.eval_ctx.autoescape:
            super().visit_Concat(node, frame)
        else:
            self.write("environment.concat(map(environment.convert_to_text, ")
            self.visit(nodes.List(node.nodes), frame)
            self.write("))")


class ColumnSandbox(Sandbox):
    """Applies operators, filters, tests and string methods to each row of a `Column`."""

    code_generator_class = _ColumnCodeGenerator
    concat = staticmethod(_concatenate)
    convert_to_text = staticmethod(_convert_to_text)
    intercepted_binops = frozenset(Sandbox.default_binop_table)

    def __init__(self) -> None:
        super().__init__()
        self.filters = {name: _wrap_function(function) for name, function in self.filters.items()}
        self.filters["join"] = _join_items
        self.tests = {name: _wrap_function(function) for name, function in self.tests.items()}
        self.binop_table = {name: _wrap_function(function) for name, function in self.binop_table.items()}

    @override
    def getattr(self, obj: Any, attribute: str) -> Any:
        if not isinstance(obj, Column):
            return super().getattr(obj, attribute)
        value = super().getattr(obj.values[0], attribute)
        if isinstance(value, BuiltinMethodType) and value.__self__ is obj.values[0]:
            return _ColumnMethod(obj, attribute)
        if isinstance(value, jinja2.Undefined):
            return value
        raise _UnsupportedOperationError

    @override
    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, Column) or isinstance(argument, Column):
            return _apply_to_rows(super().getitem, obj, argument)
        return super().getitem(obj, argument)


@jinja2.pass_eval_context
def _join_items(context: nodes.EvalContext, items: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Implement the `join` filter, also for a list that holds a `Column`."""
    if type(items) is not list or not all(type(item) in (str, Column) for item in items):
        return _apply_to_rows(sync_do_join, context, items, *arguments, **keywords)
    return _apply_to_rows(lambda *row: sync_do_join(context, row, *arguments, **keywords), *items)


def _wrap_function(function: Any) -> Callable[..., Any]:
    @functools.wraps(function)  # Copies the attribute that makes Jinja pass a context.
    def apply_function(*arguments: Any, **keywords: Any) -> Any:
        return _apply_to_rows(function, *arguments, **keywords)

    return apply_function
