"""Finds the files, directories and environment variables that a user's module names, from its syntax tree.

This finds reads that happen only on a worker or in native code. `file_access` checks that nothing was missed.
"""

import ast
import glob
import posixpath
import re
from typing import NamedTuple

_UNKNOWN = "*"
_IDENTITY_FUNCTIONS = {"str", "fspath", "abspath", "realpath", "normpath", "expanduser"}
_IDENTITY_METHODS = {"resolve", "absolute", "as_posix", "expanduser"}
_JOIN_FUNCTIONS = {"Path", "PurePath", "join"}
_WRITE_METHODS = {"write_text", "write_bytes", "touch"}
_EXISTENCE_FUNCTIONS = {"exists", "is_file", "isfile"}
_SEARCH_PATH_FUNCTIONS = {"sys.path.insert", "sys.path.append", "site.addsitedir"}
_FILE_NAME = re.compile(r"[^\0\n*?\[]{1,250}\.\w{1,12}")


class PathReferences(NamedTuple):
    """Glob patterns. A part of a path that is computed at run time is `*`."""

    patterns: set[str]
    """Absolute: derived from `__file__`, or written as an absolute path."""
    file_names: set[str]
    """String literals that look like a relative path to a file."""
    existence_checks: set[str]
    """Paths whose existence is tested. Python raises no audit event for that."""


def find_path_references(tree: ast.Module, module_path: str) -> PathReferences:
    """Return the paths that `tree`, the module at the absolute `module_path`, may read."""
    evaluator = _PathEvaluator(tree, module_path)
    nodes = list(ast.walk(tree))
    written = {evaluator.evaluate(target) for node in nodes if (target := _get_write_target(node))} - {_UNKNOWN}
    written_names = {posixpath.basename(path) for path in written}
    references = PathReferences(set(), set(), set())
    for node in nodes:
        if isinstance(node, ast.Call) and _get_callee_name(node) in _EXISTENCE_FUNCTIONS:
            operand = node.args[0] if node.args else getattr(node.func, "value", node)
            references.existence_checks.add(evaluator.evaluate(operand))
        if isinstance(node, ast.Constant | ast.BinOp | ast.Call | ast.JoinedStr):
            path = evaluator.evaluate(node)
            if path in written or path in written_names or "\0" in path:
                continue
            if path.startswith(("/", "~/")):
                references.patterns.add(posixpath.normpath(path))
            elif _FILE_NAME.fullmatch(path) and "://" not in path:
                references.file_names.add(path)
    return references


def find_search_path_additions(tree: ast.Module, module_path: str) -> list[tuple[str, bool]]:
    """Return `(directory, is_prepended)` for each entry that `tree`, at `module_path`, adds to `sys.path`."""
    evaluator, additions = _PathEvaluator(tree, module_path), []
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and node.args and ast.unparse(node.func) in _SEARCH_PATH_FUNCTIONS:
            directory = evaluator.evaluate(node.args[-1])
            if _UNKNOWN not in directory:
                additions.append((posixpath.abspath(directory), _get_callee_name(node) == "insert"))
    return additions


def find_environment_names(trees: list[ast.Module]) -> set[str]:
    """Return glob patterns for the environment variables that the modules `trees` may read."""
    patterns = set()
    for tree in trees:
        evaluator = _PathEvaluator(tree, "")
        patterns |= {evaluator.evaluate(key) for node in ast.walk(tree) if (key := _get_environment_key(node))}
    if _UNKNOWN in patterns:  # A helper function takes the name, so any literal may be one.
        literals = (node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
        patterns |= {text for text in literals if isinstance(text, str) and re.fullmatch(r"[A-Z]\w+", text)}
    return patterns - {_UNKNOWN}


def uses_sets(tree: ast.Module) -> bool:
    """Return whether the module `tree` creates a set."""
    return any(
        isinstance(node, ast.Set | ast.SetComp)
        or (isinstance(node, ast.Call) and _get_callee_name(node) in ("set", "frozenset"))
        for node in ast.walk(tree)
    )


def _get_environment_key(node: ast.AST) -> ast.expr | None:
    """Return the expression for the variable's name if `node` reads an environment variable."""
    match node:
        case ast.Call(args=[key, *_]) if _get_callee_name(node) == "getenv":
            return key
        case (
            ast.Subscript(value=mapping, slice=key, ctx=ast.Load())
            | ast.Call(func=ast.Attribute(value=mapping, attr="get" | "setdefault"), args=[key, *_])
            | ast.Compare(left=key, ops=[ast.In() | ast.NotIn()], comparators=[mapping])
        ) if getattr(mapping, "attr", getattr(mapping, "id", "")) == "environ":
            return key
    return None


def _get_write_target(node: ast.AST) -> ast.expr | None:
    """Return the path expression if `node` is a call that writes to a file, such as a log."""
    if not isinstance(node, ast.Call):
        return None
    name = _get_callee_name(node)
    receiver = node.func.value if isinstance(node.func, ast.Attribute) else None
    if name in _WRITE_METHODS:
        return receiver
    if name == "open":
        for argument in [*node.args, *(keyword.value for keyword in node.keywords if keyword.arg == "mode")]:
            if isinstance(argument, ast.Constant) and re.fullmatch("[wax][bt+]*", str(argument.value)):
                return node.args[0] if node.args and node.args[0] is not argument else receiver
    return None


def _get_callee_name(call: ast.Call) -> str:
    return call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")


class _PathEvaluator:
    """Evaluates `pathlib`, `os.path` and string expressions to glob patterns."""

    def __init__(self, tree: ast.Module, module_path: str) -> None:
        self._values = {"__file__": glob.escape(module_path)}
        self._assignments: dict[str, ast.expr] = {}
        for node in ast.walk(tree):
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    if isinstance(target, ast.Name):
                        self._assignments.setdefault(target.id, node.value)

    def evaluate(self, node: ast.AST) -> str:
        match node:
            case ast.Constant(value=str(text)):
                return text
            case ast.Name(id=name):
                if name not in self._values and name in self._assignments:
                    self._values[name] = _UNKNOWN  # Ends a recursive definition.
                    self._values[name] = self.evaluate(self._assignments[name])
                return self._values.get(name, _UNKNOWN)
            case ast.JoinedStr(values=parts):
                return re.sub(r"\*+", "*", "".join(map(self.evaluate, parts)))
            case ast.FormattedValue(value=value):
                return self.evaluate(value)
            case ast.BinOp(op=ast.Add()):
                return re.sub(r"\*+", "*", self.evaluate(node.left) + self.evaluate(node.right))
            case ast.BinOp(op=ast.Div()):
                return posixpath.join(self.evaluate(node.left), self.evaluate(node.right))
            case ast.Attribute(attr="parent"):
                return self._evaluate_ancestor(node.value, 1)
            case ast.Subscript(value=ast.Attribute(attr="parents", value=path), slice=ast.Constant(value=int(index))):
                return self._evaluate_ancestor(path, index + 1)
            case ast.Call():
                return self._evaluate_call(node)
        return _UNKNOWN

    def _evaluate_call(self, call: ast.Call) -> str:
        name, arguments = _get_callee_name(call), call.args
        if isinstance(call.func, ast.Attribute):
            receiver = call.func.value
            if name in _IDENTITY_METHODS and not arguments:
                return self.evaluate(receiver)
            if name == "iterdir":
                return posixpath.join(self.evaluate(receiver), _UNKNOWN)
            if name in ("joinpath", "glob"):
                return posixpath.join(self.evaluate(receiver), *map(self.evaluate, arguments))
            if name == "rglob":
                return posixpath.join(self.evaluate(receiver), "**", *map(self.evaluate, arguments))
            if name == "with_name" and arguments:
                return posixpath.join(self._evaluate_ancestor(receiver, 1), self.evaluate(arguments[0]))
            if name == "with_suffix" and arguments:
                return posixpath.splitext(self.evaluate(receiver))[0] + self.evaluate(arguments[0])
        if not arguments:
            return _UNKNOWN
        if name in _IDENTITY_FUNCTIONS:
            return self.evaluate(arguments[0])
        if name in _JOIN_FUNCTIONS:
            return posixpath.join(*map(self.evaluate, arguments))
        if name in ("listdir", "scandir"):
            return posixpath.join(self.evaluate(arguments[0]), _UNKNOWN)
        return self._evaluate_ancestor(arguments[0], 1) if name == "dirname" else _UNKNOWN

    def _evaluate_ancestor(self, node: ast.expr, level_count: int) -> str:
        path = self.evaluate(node)
        return posixpath.normpath(posixpath.join(path, *[".."] * level_count)) if path.startswith("/") else _UNKNOWN
