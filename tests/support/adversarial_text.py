"""A dataset with markup, escape codes and bidirectional marks in its texts, labels, file names and directory."""

import functools
import json
import tempfile
from pathlib import Path

from support.builds import build_files, load_reference_tokenizer, write_jsonl

MARKUP = "</dd></table><script>document.title='taken'</script><img src=x>\" onclick=\"x' {{7*7}} [bold]&amp;"
CODES = "\x1b[2J\x1b]0;taken\x07\x9b\r\u202egnp.exe\u2066\u200f"
FORBIDDEN = set("\x1b\x07\x9b\r\u202e\u2066\u200f")
NAME = f"<img src=x>'\"{CODES}\nforged"
TOKENIZER = "openai-community/gpt2"  # Its byte-level vocabulary preserves every character.
KEYS = {"task.max_length": 128, "task.carry": [NAME], "input.max_bad_rows": 5, "split": "none"}


def make_adversarial_rows(count):
    rows = [{"text": f"{MARKUP} {CODES} {row % 2}", "label": f"{row % 3}{NAME}", NAME: MARKUP} for row in range(count)]
    return [*rows, {"text": "", "label": MARKUP, NAME: ""}, {"text": "x", "label": f"{MARKUP}{CODES}", NAME: ""}]


@functools.cache
def build_adversarial_versions():
    """Return two versions (the second has one more file), their config path, and the owning TemporaryDirectory."""
    temporary_directory = tempfile.TemporaryDirectory(prefix="tokenbeam-tests-")
    directory = Path(temporary_directory.name)
    keys = KEYS | {"task.labels": [f"{row}{NAME}" for row in range(3)], "output.path": str(directory / NAME)}
    versions = []
    for index in range(2):
        write_jsonl(directory / "in" / f"{index}{NAME}.jsonl", make_adversarial_rows(12))
        versions.append(
            build_files(directory, str(directory / "in"), keys | {"tokenizer": load_reference_tokenizer(TOKENIZER)})
        )
    config = versions[1].manifest.config | {"tokenizer": f"{versions[1].path}/tokenizer"}
    (directory / "config.yaml").write_text(json.dumps(config))
    return *versions, directory / "config.yaml", temporary_directory
