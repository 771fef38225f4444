import pytest
from support.builds import CHECKOUT, load_reference_tokenizer

from tokenbeam.pipeline import build
from tokenbeam.pipeline.config import load_config
from tokenbeam.transforms.tasks import TASKS

QUICK_TASKS = {"classification", "masked_lm", "question_answering"}


@pytest.mark.parametrize(
    "task", [task if task in QUICK_TASKS else pytest.param(task, marks=pytest.mark.slow) for task in TASKS]
)
def test_task_config_builds_and_features_are_documented(tmp_path, task):
    config = load_config(CHECKOUT / f"configs/{task}.yaml").config
    changes = {"tokenizer": load_reference_tokenizer(config.tokenizer.name), "output": {"path": str(tmp_path)}}
    manifest = build(config.model_dump(exclude_unset=True) | changes).manifest
    assert manifest.task == task
    assert manifest.rows.kept == manifest.rows.read > 0
    assert all(split.records for split in manifest.splits.values())
    docs = (CHECKOUT / "docs/tasks.md").read_text()
    assert not [name for name in manifest.features.keys() - set(config.task.carry) if f"`{name}`" not in docs]
