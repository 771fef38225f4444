"""Regenerates docs/config.schema.json and the tables in docs/config.md from the config classes."""

import json
import re
from collections import defaultdict
from pathlib import Path

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from tokenbeam.pipeline.config.presets import load_presets
from tokenbeam.pipeline.config.schema import generate_json_schema
from tokenbeam.transforms.config import sections
from tokenbeam.transforms.config.decontamination import BenchmarkOptions, DecontaminationOptions
from tokenbeam.transforms.config.deduplication import DedupOptions
from tokenbeam.transforms.config.filters import FILTER_CLASSES
from tokenbeam.transforms.config.gates import Gates
from tokenbeam.transforms.config.output import OutputOptions
from tokenbeam.transforms.config.sources import InputSection, MixtureOptions, SourceOptions
from tokenbeam.transforms.runtime.config import Config
from tokenbeam.transforms.tasks import TASKS, Task

DOCS = Path(__file__).parents[1] / "docs"
SECTIONS: dict[str, type[BaseModel]] = {
    "input": InputSection,
    "input.sources": SourceOptions,
    "input.tfds": sections.TfdsOptions,
    "tokenizer": sections.TokenizerOptions,
    "task": Task,
    "split": sections.SplitOptions,
    "decontaminate": DecontaminationOptions,
    "decontaminate.files": BenchmarkOptions,
    "dedup": DedupOptions,
    "mixture": MixtureOptions,
    "output": OutputOptions,
    "gates": Gates,
    **FILTER_CLASSES,
}
_TABLE_PATTERN = re.compile(r"(<!-- table: (.+?) -->\n)(?:\|.*\n)*")


def generate_files() -> dict[Path, str]:
    """Return the expected content of each generated file, keyed by path."""
    page = (DOCS / "config.md").read_text(encoding="utf-8")
    tables = {
        "top": _format_key_table({key: field for key, field in Config.model_fields.items() if key not in SECTIONS})
    }
    tables |= {name: _format_key_table(section.model_fields) for name, section in SECTIONS.items()}
    source_keys = [key for key in SourceOptions.model_fields if key not in InputSection.model_fields]
    tables["input.sources"] = _format_key_table({key: SourceOptions.model_fields[key] for key in source_keys})
    tables |= {name: _format_key_table(_get_declared_fields(task)) for name, task in TASKS.items()} | {
        "presets": _format_preset_table()
    }
    if missing := tables.keys() - {name for _, name in _TABLE_PATTERN.findall(page)}:
        raise SystemExit(f"docs/config.md needs a section with the line <!-- table: {min(missing)} -->")
    return {
        DOCS / "config.md": _TABLE_PATTERN.sub(lambda match: match[1] + tables[match[2]], page),
        DOCS / "config.schema.json": json.dumps(generate_json_schema(), indent=1) + "\n",
    }


def _get_declared_fields(task: type[Task]) -> dict[str, FieldInfo]:
    """Return the fields of `task`, excluding those inherited from `Task` or from another built-in task."""
    parent = next(base for base in task.__mro__[1:] if base is Task or base in TASKS.values())
    assert issubclass(parent, Task)
    return {key: field for key, field in task.model_fields.items() if key not in parent.model_fields}


def _format_key_table(fields: dict[str, FieldInfo]) -> str:
    rows = [
        [f"`{key}`", _format_default(field), " ".join((field.description or "").split())]
        for key, field in fields.items()
    ]
    for row, field in zip(rows, fields.values(), strict=True):
        if (choices := _list_choices(field)) and not all(choice in row[2] for choice in choices):
            row[2] += f" One of {', '.join(choices)}."
    return _format_table(["Key", "Default", "Meaning"], rows)


def _list_choices(field: FieldInfo) -> list[str]:
    literal = re.fullmatch(r"(?:typing\.Optional\[)?typing\.Literal\[(.*?)\]+", str(field.annotation))
    return [f"`{choice}`" for choice in re.findall(r"'(.*?)'", literal[1])] if literal else []


def _format_default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    return "" if value in (None, "", [], {}, ()) else f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _format_preset_table() -> str:
    names_by_settings = defaultdict(list)
    for name, preset in load_presets().items():
        task = preset["task"]
        labels = ", ".join(map(str, task.get("labels", [])))
        family = name.partition("/")[0] if name.startswith("pawsx") else name
        names_by_settings[family, task["type"], str(task["max_length"]), labels, ", ".join(preset["splits"])].append(
            f"`{name}`"
        )
    rows = [[" ".join(names), *settings[1:]] for settings, names in names_by_settings.items()]
    return _format_table(["Preset", "Task", "`max_length`", "Labels", "Splits"], rows)


def _format_table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |\n" for line in lines)


if __name__ == "__main__":
    for path, text in generate_files().items():
        path.write_text(text, encoding="utf-8")
