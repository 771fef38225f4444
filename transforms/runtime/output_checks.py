"""Refuses the configs that `output.format` cannot store. The launcher's sample tests a custom task's features."""

from collections.abc import Sequence

from ..config.output import OutputOptions
from ..tasks import Task
from ..tasks.causal_lm import CausalLM


def check_output_format(output: OutputOptions, task: Task, splits: Sequence[str]) -> None:
    """Raise ValueError if the records of `task` in `splits` cannot be written as `output.format`."""
    if output.format == "megatron" and type(task) is not CausalLM:
        raise ValueError(
            f"output.format: megatron holds only the documents of causal_lm, and task.type is {task.type}; "
            "use tfrecord, array_record or parquet"
        )
    if output.format == "megatron" and task.carry:
        raise ValueError("output.format: megatron holds only token ids; remove task.carry, or use another format")
    for split in splits:
        if output.format == "parquet" and "-" in split:
            raise ValueError(
                f"output.format: parquet is read by Hugging Face datasets, which refuses the split name {split}; "
                f"rename it {split.replace('-', '_')}"
            )
