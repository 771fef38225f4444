"""The example in docs/custom-tasks.md, with a reader and a map, on worker processes."""

import re

import pytest
from support.builds import CHECKOUT, read_split_in_input_order, run_cli, write_config
from support.tokenization import encode_texts, load_small_tokenizer, strip_padding

from tokenbeam.dataset import Dataset

CLEAN = """
from stop import WORD

def clean(row):
    return None if row["text"] == WORD else row
"""
READER = """
def read(stream):
    for line in stream:
        yield {"text": line.decode().strip(";\\n")}
"""
PROCESSES = ["--direct_num_workers=2", "--direct_running_mode=multi_processing"]


@pytest.mark.slow
def test_user_code_reaches_worker_processes_and_changes_are_detected(tmp_path):
    [task] = re.findall(
        r"```python\n# my_task.py\n(.*?)```", (CHECKOUT / "docs/custom-tasks.md").read_text(), re.DOTALL
    )
    files = {"my_task.py": task, "my_map.py": CLEAN, "stop.py": "WORD = 'bad'", "my_format.py": READER}
    for name, source in (files | {"rows.custom": "good app;\nbad;\nfine;\n"}).items():
        (tmp_path / name).write_text(source)
    keys = {"input.format": "my_format:read", "input.map": "my_map:clean", "split": "none", "gates.max_row_drop": None}
    config = write_config(tmp_path, "rows.custom", keys | {"task": {"type": "my_task:Reversed", "max_length": 4}})

    def run_build(*options):
        result = run_cli("build", config, *options, cwd=CHECKOUT)
        assert result.returncode == 0, result.stderr
        dataset = Dataset.open(tmp_path / "out")
        return dataset.path, [strip_padding(record) for record in read_split_in_input_order(dataset)]

    def edit_and_rebuild(name, old, new):
        assert old in files[name]
        (tmp_path / name).write_text(files[name].replace(old, new))
        return run_build()[1]

    [[good, app], [bad], [fine], [semicolon]] = encode_texts(load_small_tokenizer(), ["good app", "bad", "fine", ";"])
    first = run_build(*PROCESSES)
    assert first[1] == [[app, good], [fine]]
    assert run_build() == first
    assert edit_and_rebuild("stop.py", "bad", "fine") == [[app, good], [bad]]
    assert edit_and_rebuild("my_task.py", "[::-1]", "") == [[good, app], [bad]]
    assert edit_and_rebuild("my_format.py", ";", "") == [[good, app, semicolon], [bad, semicolon], [fine, semicolon]]
