"""Loads the tokenizer in a subprocess.

The subprocess runs while the launcher imports Beam, skips the import of PyTorch, which takes transformers seconds, and
releases its memory before the job starts.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..dataset.errors import ConfigError, TokenbeamError
from ..transforms.config.sections import TokenizerOptions

if TYPE_CHECKING:
    from ..transforms.tasks.base import Task


@contextmanager
def start_loading_tokenizer(
    options: TokenizerOptions, tokenizer_object: Any = None, task: "Task | None" = None
) -> Iterator[Callable[[], Path]]:
    """Yield a function that waits for the tokenizer and returns a directory with `spec.json` and `tokenizer/`.

    `tokenizer_object`, if set, is saved instead of the tokenizer that `options` names. The saved tokenizer is
    configured to reproduce the records of `task`.
    """
    is_chat = None if task is None else task.renders_conversations
    with tempfile.TemporaryDirectory(prefix="tokenbeam-") as directory:
        if tokenizer_object is not None or "transformers.models.auto.tokenization_auto" in sys.modules:
            yield lambda: _load_and_save_tokenizer(options, Path(directory), is_chat, tokenizer_object)
            return
        with open(f"{directory}/log", "w+b") as log:
            # The options can hold a secret, and other users can read a command line.
            arguments = {"options": options.model_dump(mode="json"), "is_chat": is_chat}
            Path(directory, "arguments.json").write_text(json.dumps(arguments), encoding="utf-8")
            command = [sys.executable, "-P", "-m", __name__, directory]
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

            def wait_for_tokenizer() -> Path:
                if process.wait() == ConfigError.exit_status:
                    raise ConfigError(Path(directory, "error").read_text(encoding="utf-8"))
                if process.returncode:
                    last_line = Path(log.name).read_text(errors="replace").strip().rpartition("\n")[2]
                    raise TokenbeamError(f"tokenizer: the process that loads {options.name} crashed. {last_line}")
                return Path(directory)

            try:
                yield wait_for_tokenizer
            finally:
                process.kill()
                process.wait()


def _load_and_save_tokenizer(
    options: TokenizerOptions, directory: Path, is_chat: bool | None, tokenizer_object: Any = None
) -> Path:
    from ..transforms.tokenizer import export, loading

    tokenizer = loading.load_tokenizer(options) if tokenizer_object is None else tokenizer_object
    spec = loading.save_tokenizer(tokenizer, options, directory / "tokenizer", is_chat=is_chat)
    if tokenizer_object is not None:
        export.preserve_modified_backend(spec, directory / "tokenizer")
    (directory / "spec.json").write_text(spec.model_dump_json(), encoding="utf-8")
    return directory


if __name__ == "__main__":
    import gc

    gc.disable()
    output_directory = Path(sys.argv[1])
    arguments = json.loads((output_directory / "arguments.json").read_bytes())
    tokenizer_options = TokenizerOptions.model_validate(arguments["options"])
    if not tokenizer_options.trust_remote_code:
        sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        _load_and_save_tokenizer(tokenizer_options, output_directory, arguments["is_chat"])
    except ConfigError as error:
        (output_directory / "error").write_text(str(error), encoding="utf-8")
        os._exit(error.exit_status)
    os._exit(0)  # Tearing transformers down takes a third of a second.
