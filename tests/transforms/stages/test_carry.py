import numpy as np
import pytest
from support.builds import build_files, build_rows, make_rows, read_split, read_split_in_input_order, write_jsonl

from tokenbeam.dataset import ConfigError, TokenbeamError
from tokenbeam.dataset.verify import verify_version

ROWS = [
    row | {"price": index + 0.5, "user": 2**40 + index, "meta": {"shop": f"shop {index % 3}"}}
    for index, row in enumerate(make_rows(40))
]
PREPROCESSING = """
import tensorflow as tf
import tensorflow_transform as tft

def prepare(inputs):
    return {
        "price": tft.scale_to_z_score(inputs["price"]),
        "shop_id": tft.compute_and_apply_vocabulary(inputs["shop"], vocab_filename="shops"),
        "words": tf.strings.split(inputs["shop"]),
    }

def broken(inputs):
    return inputs["absent"]
"""


def test_columns_are_carried_with_their_types(tmp_path):
    dataset = build_rows(tmp_path, ROWS, {"split": "none", "task.carry": ["text", "price", "user", "meta.shop"]})
    assert [
        [record[name] for name in ("text", "price", "user", "meta.shop")]
        for record in read_split_in_input_order(dataset)
    ] == [[row["text"].encode(), row["price"], row["user"], row["meta"]["shop"].encode()] for row in ROWS]
    assert [dataset.manifest.features[name].dtype for name in ("text", "price", "user")] == [
        "string",
        "float32",
        "int64",
    ]


def test_csv_column_is_a_string_unless_typed(tmp_path):
    (path := tmp_path / "rows.csv").write_text("text,label,zip,price\ngood,a,007,1.5\nbad,b,010,oops\n")
    overrides = {"split": "none", "task.carry": {"zip": "string", "price": "float32"}}
    with pytest.raises(TokenbeamError, match="line 3: its 'price' is 'oops', not a number"):
        build_files(tmp_path, str(path), overrides)
    [record] = read_split(build_files(tmp_path, str(path), overrides | {"input.max_bad_rows": 1}))
    assert (record["zip"], record["price"]) == (b"007", 1.5)


def test_carried_column_cannot_replace_a_feature(tmp_path):
    with pytest.raises(ConfigError, match="has a feature 'example_id' already"):
        build_rows(tmp_path, [row | {"example_id": 1} for row in ROWS], {"task.carry": ["example_id"]})


@pytest.mark.parametrize(
    "beam_args",
    [[], pytest.param(["--direct_num_workers=2", "--direct_running_mode=multi_processing"], marks=pytest.mark.slow)],
)
def test_preprocessing_fn_analyzes_train_and_serves(tmp_path, monkeypatch, beam_args):
    import tensorflow as tf
    import tensorflow_transform as tft

    monkeypatch.chdir(tmp_path)
    (tmp_path / "features.py").write_text(PREPROCESSING)
    train = [row | {"shop": row["meta"]["shop"]} for row in ROWS]
    test = [{"text": "good", "label": "pos", "price": 1000, "shop": "a new shop"}]
    files = {"train": write_jsonl(tmp_path / "a.jsonl", train), "test": write_jsonl(tmp_path / "b.jsonl", test)}
    overrides = {"task.carry": {"price": "float32", "shop": "string"}, "preprocessing_fn": "features:prepare"}
    dataset = build_files(tmp_path, files, overrides, beam_args)

    prices = np.array([row["price"] for row in train])
    assert [record["price"] for record in read_split_in_input_order(dataset)] == pytest.approx(
        (prices - prices.mean()) / prices.std(), abs=1e-5
    )
    [record] = read_split(dataset, "test")
    assert record["price"] == pytest.approx((1000 - prices.mean()) / prices.std())
    assert (record["shop_id"], record["words"], verify_version(dataset)) == (-1, [b"a", b"new", b"shop"], [])

    output = tft.TFTransformOutput(dataset.path)
    served = output.transform_features_layer()({"price": tf.constant([1000.0]), "shop": tf.constant(["shop 0"])})
    assert (served["price"].numpy()[0], served["shop_id"].numpy()[0]) == (pytest.approx(record["price"]), 0)
    assert output.vocabulary_by_name("shops")[0] == b"shop 0"
    assert {"input_ids", "price", "shop_id"} < set(output.transformed_feature_spec())

    with pytest.raises(ConfigError, match=r"features:broken raised KeyError.*features.py, line 13"):
        build_files(tmp_path, files, overrides | {"preprocessing_fn": "features:broken"})
