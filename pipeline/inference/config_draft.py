"""The config under construction: its values, a comment on each inferred value, and the open questions."""

import json
import re
from typing import Any

from ..config.tree import get_key

_SECTION_ORDER = ["preset", "input", "tokenizer", "task", "split", "output"]
_UNQUOTED_SCALAR = re.compile(r"(?!(true|false|null|yes|no|on|off)$)([^\W\d]|/)[\w./*-]*", re.IGNORECASE)
_MAX_INLINE_LIST_WIDTH = 80
_MAX_LINE_WIDTH = 110


class ConfigDraft:
    def __init__(self) -> None:
        self.questions: list[str] = []
        """Decisions that the input does not determine. A draft that has any is reported as an error."""
        self._values: dict[str, Any] = {}
        self._comments: dict[str, str] = {}
        self._commented_keys: set[str] = set()

    def set_value(self, key: str, value: Any, comment: str = "") -> None:
        """Set the dotted `key` to `value`."""
        *parents, name = key.split(".")
        section = self._values
        for parent in parents:
            section = section.setdefault(parent, {})
        section[name], self._comments[key] = value, comment

    def set_commented_value(self, key: str, value: Any) -> None:
        """Add `key` as a comment, which the user can uncomment."""
        self.set_value(key, value)
        self._commented_keys.add(key)

    def get_value(self, key: str) -> Any:
        return get_key(self._values, key)

    def copy_section(self, other: "ConfigDraft", section: str, target_section: str) -> None:
        """Copy the keys of `section` in `other`, with their comments, to `target_section`."""
        for name, value in other.get_value(section).items():
            self.set_value(f"{target_section}.{name}", value, other._comments[f"{section}.{name}"])

    def has_section(self, section: str) -> bool:
        return section in self._values

    def add_question(self, question: str) -> None:
        """Record `question`, which states an ambiguity and the config key or action that resolves it."""
        self.questions.append(question)

    def is_in_question(self, text: str) -> bool:
        """Return whether a recorded question contains `text`."""
        return any(text in question for question in self.questions)

    def to_yaml(self) -> str:
        sections = [name for name in _SECTION_ORDER if name in self._values]
        return "".join(self._format_entry(name, self._values[name], 0) for name in sections)

    def _format_entry(self, key: str, value: Any, depth: int) -> str:
        indent = "  " * depth + "# " * (key in self._commented_keys)
        line, children = f"{format_yaml_value(key.rpartition('.')[2])}:", ""
        if isinstance(value, dict):
            children = "".join(self._format_entry(f"{key}.{name}", child, depth + 1) for name, child in value.items())
        elif isinstance(value, list) and len(format_yaml_value(value)) > _MAX_INLINE_LIST_WIDTH:
            children = "".join(f"{indent}  - {format_yaml_value(item)}\n" for item in value)
        else:
            line += f" {format_yaml_value(value)}"
        comment = _escape_unprintable(self._comments.get(key, ""))
        if comment and len(line) + len(comment) > _MAX_LINE_WIDTH:
            return f"{indent}# {comment}\n{indent}{line}\n{children}"
        return f"{indent}{line}{comment and f'  # {comment}'}\n{children}"


def format_yaml_value(value: Any) -> str:
    """Return `value` in YAML flow style, with `${` escaped so that it is not expanded as a variable."""
    if isinstance(value, list):
        return f"[{', '.join(map(format_yaml_value, value))}]"
    if isinstance(value, str) and _UNQUOTED_SCALAR.fullmatch(value):
        return value
    return _escape_unprintable(json.dumps(value, ensure_ascii=False).replace("${", "$${"))


def _escape_unprintable(text: str) -> str:
    """Return `text` with line breaks and control characters as YAML escape sequences."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
