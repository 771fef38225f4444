import sys

import pytest

from tokenbeam.dataset import ConfigError
from tokenbeam.pipeline.config import load_config

CONFIG = {
    "input": {"files": "rows.jsonl"},
    "tokenizer": "google-bert/bert-base-uncased",
    "task": {"type": "classification", "max_length": 8, "carry": {"price": "float32"}},
    "output": {"path": "out"},
}


@pytest.mark.parametrize(
    ("minor_version", "reason"), [(13, "is not installed"), (14, r"has no wheels for Python 3\.14")]
)
def test_preprocessing_fn_is_rejected_without_tf_transform(tmp_path, monkeypatch, minor_version, reason):
    (tmp_path / "features.py").write_text("import tensorflow_transform\ndef prepare(inputs): return inputs")
    monkeypatch.setitem(sys.modules, "tensorflow_transform", None)
    assert load_config(CONFIG).config.preprocessing_fn is None
    monkeypatch.setattr("tokenbeam.pipeline.config._PYTHON_VERSION", (3, minor_version))
    with pytest.raises(ConfigError, match=f"preprocessing_fn requires tf.Transform, which {reason}"):
        load_config(CONFIG | {"preprocessing_fn": "features:prepare"}, base_directory=str(tmp_path))
