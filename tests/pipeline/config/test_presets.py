"""Small directories in the publishers' layouts. tests/model_garden has the real files."""

import numpy as np
import pytest
from support.builds import create_small_vocabulary, read_split_in_input_order
from support.tokenization import load_small_tokenizer, strip_padding

from tokenbeam.dataset.errors import ConfigError
from tokenbeam.pipeline import build
from tokenbeam.pipeline.config import load_config
from tokenbeam.pipeline.config.presets import load_presets

PAIR = "index\tsentence1\tsentence2"
TEXTS = '[CLS] " good [SEP] bad [SEP]'


def make_preset_config(directory, preset, files, **keys):
    for name, content in files.items():
        (directory / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / "in" / name).write_text(content)
    output = {"path": str(directory / "out")}
    return {
        "preset": preset,
        "input": {"files": str(directory / "in")},
        "tokenizer": create_small_vocabulary(),
        "output": output,
    } | keys


def decode_splits(dataset):
    return {
        split: [
            (load_small_tokenizer().decode(np.array(strip_padding(record))), record["label_ids"])
            for record in read_split_in_input_order(dataset, split)
        ]
        for split in dataset.manifest.splits
    }


@pytest.mark.parametrize(
    ("preset", "files", "expected"),
    [
        (
            "glue/cola",
            {"train.tsv": "gj04\t1\t\tgood\ngj04\t0\t*\tbad\n", "test.tsv": "index\tsentence\n0\tfine\n1\tslow\n"},
            {
                "train": [("[CLS] good [SEP]", 1), ("[CLS] bad [SEP]", 0)],
                "test": [("[CLS] fine [SEP]", -1), ("[CLS] slow [SEP]", -1)],
            },
        ),
        (
            "glue/mnli",
            {
                "train.tsv": f'{PAIR}\tlabel1\tgold_label\n0\t"good\tbad\tneutral\tcontradiction\n',
                "dev_mismatched.tsv": f'{PAIR}\tlabel1\tlabel2\tgold_label\n0\t"good\tbad\t\t\tentailment\n',
                "test_matched.tsv": f'{PAIR}\n0\t"good\tbad\n',
            },
            {"train": [(TEXTS, 2)], "dev_mismatched": [(TEXTS, 0)], "test_matched": [(TEXTS, -1)]},
        ),
        ("glue/ax", {"diagnostic.tsv": f'{PAIR}\n0\t"good\tbad\n'}, {"test": [(TEXTS, -1)]}),
        (
            "pawsx/de",
            {"de/translated_train.tsv": f'{PAIR}\tlabel\n0\t"good\tbad\t1\n', "fr/dev_2k.tsv": "other"},
            {"train": [(TEXTS, 1)]},
        ),
        (
            "imdb",
            {"train/pos/0_9.txt": "good<br />\napp", "train/neg/1_2.txt": "bad", "train/unsup/0_0.txt": "fine"},
            {"train": [("[CLS] bad [SEP]", 0), ("[CLS] good app [SEP]", 1)]},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_preset_builds_splits_that_exist(tmp_path, preset, files, expected):
    assert decode_splits(build(make_preset_config(tmp_path, preset, files))) == expected


@pytest.mark.parametrize("preset", load_presets())
def test_every_preset_can_be_overridden(tmp_path, preset):
    keys = {"input": {"files": {"train": "other.tsv"}}, "task": {"max_length": 7}}
    task = load_config(make_preset_config(tmp_path, preset, {}, **keys)).config.task
    assert (task.max_length, task.pairs) == (7, "bert")


@pytest.mark.parametrize(
    ("preset", "message"), [("glue/mprc", "Did you mean 'glue/mrpc'"), ("glue/mrpc", r"has none of train\.tsv")]
)
def test_rejects_unknown_preset_or_wrong_directory(tmp_path, preset, message):
    with pytest.raises(ConfigError, match=message):
        load_config(make_preset_config(tmp_path, preset, {"notes.txt": ""}))


@pytest.fixture(scope="module")
def tfds_parameters(tmp_path_factory):
    import tensorflow_datasets as tfds

    class Twins(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {"a": tfds.features.Text(), "b": tfds.features.Text(), "score": np.float32}
            features["label"] = tfds.features.ClassLabel(names=["unlike", "like"])
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, _):
            return {split: self._generate_examples(split) for split in ("train", "validation", "test", "extra")}

        def _generate_examples(self, split):
            yield 0, {"a": '"good', "b": "bad", "label": {"test": -1, "extra": 0}.get(split, 1), "score": 2.5}

    directory = tmp_path_factory.mktemp("tfds")
    Twins(data_dir=directory).download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    return f"dataset=twins,data_dir={directory},text_key=a, text_b_key=b"


def make_tfds_config(directory, text):
    output = {"path": str(directory / "out")}
    return {
        "input": {"tfds": text},
        "tokenizer": create_small_vocabulary(),
        "task": {"max_length": 8},
        "output": output,
    }


@pytest.mark.slow
def test_tfds_parameter_string(tmp_path, tfds_parameters):
    dataset = build(make_tfds_config(tmp_path, tfds_parameters + ",module_import=twins,test_label=0"))
    assert dataset.manifest.labels == ["unlike", "like"]
    assert decode_splits(dataset) == {
        "train": [(TEXTS, 1)],
        "dev": [(TEXTS, 1)],
        "test": [(TEXTS, -1)],
        "extra": [(TEXTS, 0)],
    }


@pytest.mark.slow
def test_tfds_parameter_string_sets_splits_and_regression(tmp_path, tfds_parameters):
    dataset = build(
        make_tfds_config(tmp_path, tfds_parameters + ",label_key=score,is_regression=1,dev_split=extra,test_split=")
    )
    assert decode_splits(dataset) == {"train": [(TEXTS, 2.5)], "dev": [(TEXTS, 2.5)]}


@pytest.mark.parametrize(("key", "message"), [("txt_key", "Did you mean 'text_key'"), ("skip_label", "max_bad_rows")])
def test_tfds_parameter_string_rejects_unsupported_key(tmp_path, key, message):
    with pytest.raises(ConfigError, match=message):
        load_config(make_tfds_config(tmp_path, f"dataset=twins,{key}=1"))
