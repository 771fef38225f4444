import subprocess
import sys

import pytest
from support import synthetic_datasets

from tokenbeam.dataset import ConfigError, Dataset


def test_open_dataset_ignores_later_versions(tmp_path):
    old, new = "20270101T000000Z-00000000", "20270102T000000Z-00000000"
    synthetic_datasets.write_dataset(tmp_path / old, {"train": synthetic_datasets.make_classification_columns(3)})
    synthetic_datasets.write_dataset(tmp_path / new, {"train": synthetic_datasets.make_classification_columns(9)})
    (tmp_path / "LATEST").write_text(old)
    data = Dataset.open(tmp_path)
    (tmp_path / "LATEST").write_text(new)
    assert len(list(data.numpy("train", 2))) == data.steps_per_epoch("train", 2) == 2
    assert Dataset.open(tmp_path).steps_per_epoch("train", 2) == 5


def test_unknown_split_error_suggests_closest_name(tmp_path):
    data = synthetic_datasets.write_dataset(tmp_path, {"train": synthetic_datasets.make_classification_columns(3)})
    with pytest.raises(ConfigError, match=r"no split 'trian'.*Did you mean 'train'"):
        data.numpy("trian", 2)


@pytest.mark.parametrize("n", [0, 2, 9])
def test_head_returns_first_records_as_stored(tmp_path, n):
    columns = synthetic_datasets.make_mixed_columns()
    head = synthetic_datasets.write_dataset(tmp_path, {"train": columns}, shards=[1, 0, 2]).head("train", n)
    assert list(head) == list(columns)
    assert head["input_mask"].dtype == "int64"
    assert head["user"].tolist() == columns["user"][:n].tolist()
    assert head["text"].tolist() == columns["text"][:n].to_pylist()
    assert [row.tolist() for row in head["clicks"]] == [[1, 300], [], [5]][:n]
    assert [row.tolist() for row in head["tags"]] == [["a", ""], [], ["b"]][:n]


@pytest.mark.parametrize("loader", ["numpy", pytest.param("torch", marks=pytest.mark.slow)])
def test_verify_and_loaders_need_only_light_install(tmp_path, loader):
    synthetic_datasets.write_dataset(tmp_path, {"train": synthetic_datasets.make_mixed_columns()})
    script = """
import sys

sys.modules.update(dict.fromkeys(["jinja2", "orjson", "tokenizers"]))  # Importing these now raises ImportError.
from tokenbeam.dataset import Dataset, metadata, verify

def print_heavy_modules():
    print(sorted(sys.modules.keys() & {"apache_beam", "pandas", "tensorflow", "torch"}))

data = Dataset.open(sys.argv[1])
metadata.write_metadata(data.path, data.manifest)
assert verify.verify_version(data) == []
assert len(list(getattr(data, sys.argv[2])("train", 2, as_stored=["user"]))) == 2
print_heavy_modules()
"""
    result = subprocess.run(
        [sys.executable, "-c", script, tmp_path, loader], capture_output=True, text=True, check=True
    )
    assert result.stdout.strip() == ("['torch']" if loader == "torch" else "[]")


def test_missing_pytorch_error_names_install_command(tmp_path, monkeypatch):
    data = synthetic_datasets.write_dataset(tmp_path, {"train": synthetic_datasets.make_classification_columns(3)})
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ModuleNotFoundError, match="pip install torch"):
        data.torch("train", 2)
