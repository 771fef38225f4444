"""Type inference for the columns that `task.carry` lists by name only."""

from typing import Any

from ..transforms.readers.base import FileRange, ReadOptions, SourceFile
from ..transforms.readers.batch import Batch
from ..transforms.readers.formats import add_file_context
from ..transforms.runtime.config import Config
from ..transforms.stages.sample import read_first_block


def infer_carried_types(config: Config, files: list[SourceFile]) -> dict[str, str]:
    """Return a numeric type for each column that the first of `files` holds as numbers, and string for the others."""
    types = config.task.carried_types
    file = next((file for file in files if file.size), None)
    if not types or file is None:
        return types
    options = config.inputs[file.source]
    if not (block := read_first_block(file, ReadOptions(options, [*types]))):
        return types
    with add_file_context(FileRange(file, file.size)):
        batch = Batch(block.parse(), file)
        batch = batch.apply_map(options.map) if options.map else batch
        return {name: _infer_type(batch.values(name)) for name in types}


def _infer_type(values: list[Any]) -> str:
    value_types = {type(value) for value in values if value is not None}
    return "int64" if value_types == {int} else "float32" if value_types and value_types <= {int, float} else "string"
