import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather
from support.readers import read_batches, read_rows, write_file

from tokenbeam.dataset.errors import ConfigError, TokenbeamError

TABLE = pa.table({"id": [7, 8], "Text": ["NA", None], "meta": [{"stars": 1.0}, {"stars": 2.5}], "ok": [True, False]})


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table)


WRITERS = [("a.parquet", pq.write_table), ("a.feather", feather.write_feather), ("a.arrow", write_stream)]


@pytest.mark.parametrize(("name", "write"), [*WRITERS, ("a.parquet.gzip", pq.write_table)])
def test_columns_by_name_path_and_position(tmp_path, name, write):
    write(TABLE, str(path := tmp_path / name))
    assert read_rows(path, "text", "meta.stars", 3).rows == [("NA", "1", "true"), ("", "2.5", "false")]
    with pytest.raises(ConfigError, match="Its columns are 'id', 'Text', 'meta', 'ok'"):
        read_rows(path, "body")


@pytest.mark.parametrize(("name", "write"), WRITERS)
def test_truncated_file_is_rejected(tmp_path, name, write):
    write(TABLE, str(path := tmp_path / name))
    with pytest.raises(TokenbeamError, match=f"{name}: it cannot be read as"):
        read_rows(write_file(tmp_path, name, path.read_bytes()[:-20]), "text")


def test_pandas_categories_and_missing_numbers(tmp_path):
    pd.DataFrame({"text": pd.Categorical(["a", "b"]), "label": [1, None]}).to_parquet(tmp_path / "a.parquet")
    assert read_rows(tmp_path / "a.parquet", "text", "label").rows == [("a", "1"), ("b", "")]


@pytest.mark.parametrize("arrow_type", [pa.binary(), pa.string()])
def test_invalid_utf8_makes_a_bad_row(tmp_path, arrow_type):
    pq.write_table(pa.table({"text": pa.array([b"a", b"\xe9"]).view(arrow_type)}), tmp_path / "a.parquet")
    result = read_rows(tmp_path / "a.parquet", "text")
    assert (result.rows, list(result.dropped_rows)) == (["a"], [2])


def test_class_names_saved_by_datasets_are_read(tmp_path):
    import datasets

    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["no", "yes"]))
    data = datasets.Dataset.from_dict({"text": ["a"], "label": [1]}, features)
    data.to_parquet(tmp_path / "a.parquet")
    data.save_to_disk(tmp_path / "saved")
    for path in ("a.parquet", "saved"):
        ((batch, _, _),) = read_batches(tmp_path / path, ["text", "label"])
        assert batch.has_labels("label")
        assert batch.class_names == ["no", "yes"]
