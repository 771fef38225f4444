import pytest
from support.builds import build_rows, make_rows, read_split_in_input_order

from tokenbeam.dataset import TokenbeamError

SOURCE = """
import numpy as np
from tokenbeam.transforms.columns import Columns
from tokenbeam.transforms.tasks.base import Task, padded_inputs, row_marks

class Echo(Task):
    names: list[str]

    def columns(self):
        return ["text"]

    def tokenize(self, batch, tokenizer):
        columns = {name: np.arange(len(batch)) + 100 for name in self.names}
        return Columns(ids=tokenizer.encode(batch.text("text")), **columns)

    def records(self, examples, tokenizer):
        features = padded_inputs(examples["ids"], None, self.max_length, tokenizer) | row_marks(examples)
        return features | {name: examples[name] for name in self.names}
"""


def build_echo(tmp_path, monkeypatch, names):
    (tmp_path / "echo_task.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)
    task = {"type": "echo_task:Echo", "max_length": 32, "names": names}
    return build_rows(tmp_path, make_rows(3), {"task": task, "split": "none", "dedup": "exact"})


def test_task_columns_do_not_clash_with_row_metadata(tmp_path, monkeypatch):
    names = ["size", "split", "to", "index", "place", "file", "number", "value", "position", "may_go", "ids_hash"]
    dataset = build_echo(tmp_path, monkeypatch, names)
    assert [{record[name] for name in names} for record in read_split_in_input_order(dataset)] == [{100}, {101}, {102}]


@pytest.mark.parametrize("name", ["key", "offset", "example_id", "$split"])
def test_reserved_column_is_refused(tmp_path, monkeypatch, name):
    with pytest.raises(TokenbeamError, match=rf"returned the column '\$?{name.lstrip('$')}'.*reserved"):
        build_echo(tmp_path, monkeypatch, [name])
