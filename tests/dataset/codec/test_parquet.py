import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import synthetic_datasets

from tokenbeam.dataset.codec.example_decoder import decode_examples
from tokenbeam.dataset.codec.example_encoder import encode_examples
from tokenbeam.dataset.codec.parquet_columns import ParquetLayout
from tokenbeam.dataset.errors import ConfigError
from tokenbeam.dataset.features import Feature, Role, get_default_roles
from tokenbeam.dataset.ragged import Padded, Ragged

WIDTH, PAD_ID = 12, 7
TOKENS = st.tuples(st.integers(0, 9), st.booleans())
"""An id, which may equal the pad id, and whether it counts in the loss."""
PACKED_RECORDS = st.lists(st.lists(st.lists(TOKENS, min_size=1, max_size=4), max_size=3), min_size=1, max_size=5)


def make_packed_columns(records):
    def collect(get_value, fill=0):
        rows = [
            [
                get_value(number, position, *token)
                for number, tokens in enumerate(record, 1)
                for position, token in enumerate(tokens)
            ]
            for record in records
        ]
        return Padded(Ragged.from_lists(rows, np.uint16), WIDTH, fill)

    return {
        "input_ids": collect(lambda number, position, token, loss: token, PAD_ID),
        "input_mask": collect(lambda *_: 1),
        "segment_ids": collect(lambda number, position, token, loss: number),
        "positions": collect(lambda number, position, token, loss: position),
        "loss_mask": collect(lambda number, position, token, loss: loss),
    }


def encode_causal(columns):
    roles = get_default_roles(columns, is_causal=True)
    layout = ParquetLayout({name: Feature(shape=[WIDTH], role=role) for name, role in roles.items()})
    padding_values = layout.get_padding_values(columns, PAD_ID)
    return layout, layout.encode(columns, padding_values), padding_values


@settings(max_examples=60)
@given(PACKED_RECORDS, st.booleans(), st.sets(st.sampled_from(["segment_ids", "loss_mask"])))
def test_causal_columns_follow_trl_and_round_trip(records, is_dense, omitted_names):
    columns = {
        name: column.rows.to_dense(WIDTH, column.fill) if is_dense else column
        for name, column in make_packed_columns(records).items()
        if name not in omitted_names
    }
    layout, table, padding_values = encode_causal(columns)
    tokens = [[token for document in record for token in document] for record in records]
    expected = {"input_ids": [[token for token, _ in row] for row in tokens]}
    if "loss_mask" in columns:
        expected["labels"] = [[token if loss else -100 for token, loss in row] for row in tokens]
    assert table.to_pydict() == expected | {"seq_lengths": [list(map(len, record)) for record in records]}
    assert synthetic_datasets.convert_to_lists(
        layout.decode(table, padding_values)
    ) == synthetic_datasets.convert_to_lists(decode_examples(encode_examples(columns).to_pylist(), layout.features))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("positions", [2, 3, 4]),
        ("segment_ids", [0, 0, 0]),
        ("loss_mask", [0, 2, 1]),
        ("input_mask", [0, 1, 1]),
        ("loss_mask", [1, 1, 1, 1]),
    ],
)
def test_feature_that_trl_columns_cannot_represent_is_refused(name, values):
    columns = make_packed_columns([[[(1, True), (2, True), (3, True)]]])
    with pytest.raises(ConfigError, match="cannot represent this task's"):
        encode_causal(columns | {name: Padded(Ragged.from_lists([values], np.int64), WIDTH)})


def test_later_batch_may_have_another_padding_value():
    layout = ParquetLayout({"tags": Feature(shape=[3], role=Role.OTHER)})
    rows = Ragged.from_lists([[4], [5, 6]], np.uint8)
    padding_values = layout.get_padding_values({"tags": Padded(rows, 3, 9)}, PAD_ID)
    for fill in 9, -1:
        table = layout.encode({"tags": Padded(rows, 3, fill)}, padding_values)
        assert layout.decode(table, padding_values)["tags"].tolist() == [[4, fill, fill], [5, 6, fill]]


@pytest.mark.parametrize(
    ("columns", "problem"),
    [({"input_ids": np.array([[1 << 31]])}, "range of int32"), ({"blob": pa.array([b"\xff"])}, "valid UTF-8")],
)
def test_unrepresentable_value_is_refused_and_leaves_no_file(tmp_path, columns, problem):
    with pytest.raises(ConfigError, match=problem):
        synthetic_datasets.write_dataset(tmp_path, {"train": columns}, format="parquet")
    assert not list(tmp_path.glob("train/*"))


def test_nulls_are_stored_as_empty_values(tmp_path):
    columns = {"text": pa.array([None, "a"]), "tags": pa.array([None, [None, "b"]])}
    synthetic_datasets.write_dataset(tmp_path, {"train": columns}, format="parquet")
    assert pq.read_table(tmp_path / "train").to_pydict() == {"text": ["", "a"], "tags": [[], ["", "b"]]}


def test_empty_first_shard_has_the_schema(tmp_path):
    columns = synthetic_datasets.make_classification_columns(3)
    synthetic_datasets.write_dataset(tmp_path, {"train": columns}, shards=[0, 3], format="parquet")
    assert pq.read_table(tmp_path / "train").to_pydict() == synthetic_datasets.convert_to_lists(columns)
