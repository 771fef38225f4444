"""The `Task` API, through the examples in docs/custom-tasks.md."""

import re
from pathlib import Path

import pytest
from support.builds import build_rows, read_split_in_input_order

from tokenbeam.dataset.errors import ConfigError
from tokenbeam.dataset.features import Role
from tokenbeam.transforms.tasks.encode import Classification

DOC_PATH = Path(__file__).parents[3] / "docs/custom-tasks.md"
ROWS = [{"text": "good app", "label": "a"}, {"text": "slow app", "label": "b"}]
TASK_WITHOUT_OVERRIDE = """
class Unlisted(Reversed):
    labels: list[str] | None = None
"""


@pytest.fixture
def build_task(tmp_path, monkeypatch):
    examples = re.findall(r"```python\n(.*?)```", DOC_PATH.read_text(encoding="utf-8"), re.DOTALL)
    (tmp_path / "documented_tasks.py").write_text("\n".join([*examples, TASK_WITHOUT_OVERRIDE]))
    monkeypatch.chdir(tmp_path)

    def build(class_name, **keys):
        task = {"type": f"documented_tasks:{class_name}", "max_length": 8, **keys}
        return build_rows(tmp_path, ROWS, {"task": task, "split": "none"})

    return build


def test_label_names_determine_label_ids(build_task):
    dataset = build_task("Topics", labels=["b", "a"])
    assert [record["label_ids"] for record in read_split_in_input_order(dataset)] == [1, 0]
    assert dataset.manifest.features["label_ids"].role == Role.LABEL


def test_feature_role_can_be_overridden(build_task):
    features = build_task("ReversedLM").manifest.features
    assert (features["input_ids"].role, features["input_mask"].role) == (Role.CAUSAL_TOKENS, Role.TOKEN_MASK)


@pytest.mark.parametrize("keys", [{}, {"labels": ["b", "a"]}])
def test_labels_field_without_label_names_is_rejected(build_task, keys):
    with pytest.raises(ConfigError, match=r"Unlisted has a field `labels`.*def label_names"):
        build_task("Unlisted", **keys)


def test_inherited_label_names_is_accepted():
    class Subclass(Classification):
        pass

    assert Subclass(type="custom", max_length=8, labels=["b", "a"]).label_names == ["b", "a"]
