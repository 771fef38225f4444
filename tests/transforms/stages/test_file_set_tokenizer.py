"""A build that tokenizes file sets must equal a build that tokenizes each file by itself."""

import gzip
import json
import re
import shutil
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.builds import (
    CHECKOUT,
    WORDS,
    build_files,
    load_reference_tokenizer,
    make_rows,
    read_dropped_rows,
    read_shard_bytes,
    read_split,
    write_jsonl,
)

from tokenbeam.dataset import TokenbeamError
from tokenbeam.pipeline.config import load_config
from tokenbeam.transforms.config.sections import InputOptions
from tokenbeam.transforms.readers.base import BLOCK_BYTES, FileRange, ReadOptions, SourceFile
from tokenbeam.transforms.readers.files import list_files
from tokenbeam.transforms.readers.formats import FORMATS
from tokenbeam.transforms.runtime import file_sets
from tokenbeam.transforms.stages import elements
from tokenbeam.transforms.stages.block_tokenizer import BlockTokenizer
from tokenbeam.transforms.tasks import TASKS

LENIENT = {"input.max_bad_rows": "100%", "gates.max_dropped": 1, "gates.max_row_drop": 1}
FILE_COUNT = 48


@pytest.fixture(autouse=True)
def small_file_sets(monkeypatch):
    """Form sets of about 12 files from any input, which cross the boundaries of file groups and of blocks."""
    monkeypatch.setattr(file_sets, "MAX_SEPARATE_FILES", 0)
    monkeypatch.setattr(file_sets, "MEAN_SET_COST", 12 * file_sets.FILE_OVERHEAD_BYTES)
    monkeypatch.setattr(elements, "FILES_PER_GROUP", 10)
    monkeypatch.setattr("tokenbeam.pipeline.launcher.BLOCK_BYTES", 2000)
    monkeypatch.setattr("tokenbeam.transforms.stages.sample._MAX_FILES", 1)


def build_without_sets(directory, files, overrides):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(file_sets, "MAX_SEPARATE_FILES", 10**9)
        return build_files(directory, files, overrides)


def describe_dataset(dataset):
    manifest = dataset.manifest.model_dump(include={"splits", "rows", "inputs", "labels", "filtered_by_map"})
    for split in manifest["splits"].values():
        del split["most_repeated"]  # Whether its text is decoded depends on the division into chunk groups.
    return manifest, read_dropped_rows(dataset), read_shard_bytes(dataset)


def list_cache(directory):
    return {path.name for path in (directory / "out/.work/cache").iterdir()}


def assert_sets_change_nothing(directory, files, overrides):
    actual = build_files(directory / "sets", files, overrides)
    assert describe_dataset(actual) == describe_dataset(build_without_sets(directory / "separate", files, overrides))
    assert list_cache(directory / "sets") != list_cache(directory / "separate")
    return actual


def make_text(random):
    return "" if random.random() < 0.05 else " ".join(random.choices(WORDS, k=random.randint(1, 4)))


def choose_row_count(random):
    return random.choices([0, 1, 3, 6, 150], [2, 6, 6, 4, 1])[0]


def make_delimited(random, delimiter):
    names = ["label", "text"] if random.random() < 0.1 else ["text", "label"]
    separator = delimiter + " " * (delimiter == "," and random.random() < 0.1)
    lines = ["Reviews", ""] * (random.random() < 0.1) + [header := separator.join(names)]
    irregular_lines = ["", header, "one field", f"a{delimiter}pos{delimiter}extra", f"\udcff{delimiter}neg"]
    irregular_texts = ['"good, ""bad""\nfine"', '"not closed', 'not opened"'] if delimiter == "," else ['a " b']
    for _ in range(choose_row_count(random)):
        text = random.choice(irregular_texts) if random.random() < 0.15 else make_text(random)
        row = {"text": text, "label": random.choices(["neg", "pos", "other", ""], [9, 9, 1, 1])[0]}
        lines.append(random.choice(irregular_lines) if random.random() < 0.1 else separator.join(map(row.get, names)))
    line_ending = random.choice(["\n", "\r\n"])
    return "" if random.random() < 0.05 else line_ending.join(lines) + random.choice(["", line_ending])


def make_json_lines(random):
    text_key = "Text" if random.random() < 0.1 else "text"
    lines = []
    for index in range(choose_row_count(random)):
        row = {text_key: make_text(random), "label": random.choice(["neg", "pos"])}
        irregular_lines = ["", "{", json.dumps({text_key: "a"}), json.dumps(row | {text_key: [1]})]
        lines.append(random.choice(irregular_lines) if index and random.random() < 0.1 else json.dumps(row))
    return "\n".join(lines)


def make_plain_text(random):
    return "\n".join(make_text(random) + "\udcff" * (random.random() < 0.03) for _ in range(choose_row_count(random)))


DIRECTORY_LABELS = {"task.label": "$folder"}
CASES = {
    "csv": ("csv", lambda random: make_delimited(random, ","), {"task.labels": ["neg", "pos"]}),
    "tsv": ("tsv", lambda random: make_delimited(random, "\t"), {"split.per_row": True}),
    "jsonl": ("jsonl", make_json_lines, {"dedup": "exact"}),
    "lines": ("txt", make_plain_text, DIRECTORY_LABELS),
    "paragraphs": ("txt", make_plain_text, {"task": {"type": "masked_lm", "max_length": 32}}),
    "files": ("txt", make_plain_text, DIRECTORY_LABELS | {"input.row": "file"}),
}


def write_random_file(directory, index, case, random):
    extension, make_content, _ = CASES[case]
    data, is_compressed = make_content(random).encode(errors="surrogateescape"), random.random() < 0.1
    path = directory / ("neg", "pos")[index % 2] / f"{index:03}.{extension}{'.gz' * is_compressed}"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(data) if is_compressed else data)


@pytest.mark.parametrize(
    ("case", "seed"),
    [
        pytest.param(case, seed, marks=[] if case in ("csv", "jsonl", "files") and not seed else pytest.mark.slow)
        for case in CASES
        for seed in range(2)
    ],
)
def test_fresh_and_incremental_builds_equal_build_without_sets(tmp_path, case, seed):
    random, files, overrides = Random(f"{case} {seed}"), tmp_path / "in", LENIENT | CASES[case][2]
    for index in range(FILE_COUNT):
        write_random_file(files, 3 * index, case, random)
    assert assert_sets_change_nothing(tmp_path, str(files), overrides).manifest.rows.rejected
    assert len(list_cache(tmp_path / "sets")) < len(list_cache(tmp_path / "separate"))

    random.choice(sorted(files.glob("*/*"))).unlink()
    write_random_file(files, 3 * random.randrange(FILE_COUNT) + 1, case, random)
    incremental = build_files(tmp_path / "sets", str(files), overrides)
    assert incremental.manifest.work.reused_bytes
    assert describe_dataset(incremental) == describe_dataset(build_files(tmp_path / "fresh", str(files), overrides))
    assert list_cache(tmp_path / "sets") == list_cache(tmp_path / "fresh")


@pytest.mark.parametrize(("extension", "delimiter"), [("csv", ","), ("tsv", "\t")])
def test_joint_parse_equals_separate_parses(tmp_path, extension, delimiter):
    def describe_rows(rows):
        return rows.data.to_pydict(), rows.positions.tolist(), rows.bad_rows, rows.title_row_count

    random, blocks = Random(0), []
    options = ReadOptions(InputOptions(files=str(tmp_path)), ["text", "label"])
    for index in range(300):
        path = tmp_path / f"{index}.{extension}"
        size = path.write_bytes(make_delimited(random, delimiter).encode(errors="surrogateescape"))
        file = SourceFile(str(path), path.name, None, size, "", extension, None)
        blocks += FORMATS[extension].read(FileRange(file, size), options)
    expected = [describe_rows(block.parse()) for block in blocks]
    for start in range(0, len(blocks), 3):
        actual = FORMATS[extension].parse_blocks(blocks[start : start + 6])
        assert [*map(describe_rows, actual)] == expected[start : start + 6]


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_every_task_tokenizes_its_sample_files_together(tmp_path, monkeypatch, task):
    monkeypatch.setattr("tokenbeam.pipeline.launcher.BLOCK_BYTES", BLOCK_BYTES)
    monkeypatch.setattr(file_sets, "hash_name", lambda name: file_sets.MEAN_SET_COST - 1)
    config = load_config(CHECKOUT / f"configs/{task}.yaml").config
    source = Path(list_files(config.input, [])[-1].path)
    (tmp_path / "in").mkdir()
    for index in range(3):
        shutil.copy(source, tmp_path / f"in/{index}{source.name}")
    overrides = {
        "input": config.input.model_dump(exclude_unset=True) | {"files": str(tmp_path / "in")},
        "task": config.task.model_dump(exclude_unset=True),
        "tokenizer": load_reference_tokenizer(config.tokenizer.name),
    }
    assert_sets_change_nothing(tmp_path, str(tmp_path / "in"), overrides)
    assert len(list_cache(tmp_path / "sets")) == 1


def write_files(directory, extension, contents):
    directory.mkdir(parents=True, exist_ok=True)
    for index, content in enumerate(contents):
        (directory / f"{index:03}.{extension}").write_text(content)
    return str(directory)


def test_uniform_files_share_task_calls_and_cache_files(tmp_path, monkeypatch):
    row_counts, tokenize_batch = [], BlockTokenizer.tokenize_batch

    def count_and_tokenize(self, batch, positions):
        row_counts.append(len(batch))
        return tokenize_batch(self, batch, positions)

    monkeypatch.setattr(BlockTokenizer, "tokenize_batch", count_and_tokenize)
    files = write_files(tmp_path / "in", "csv", [f"text,label\ngood {index},pos\n" for index in range(120)])
    assert build_files(tmp_path, files).manifest.rows.kept == 120
    assert len(list_cache(tmp_path)) <= len(row_counts) < 24


def test_edit_or_corrupt_chunk_invalidates_one_set(tmp_path):
    files = write_files(tmp_path / "in", "csv", [f"text,label\ngood {index:03},pos\n" for index in range(120)])
    first, cache = build_files(tmp_path, files), list_cache(tmp_path)
    Path(files, "060.csv").write_text("text,label\nfine 060,pos\n")
    work = build_files(tmp_path, files).manifest.work
    assert 0 < work.tokenized_bytes < work.reused_bytes
    assert len(list_cache(tmp_path) - cache) == len(cache - list_cache(tmp_path)) == 1

    Path(files, "060.csv").write_text("text,label\ngood 060,pos\n")
    (tmp_path / "out/.work/cache" / min(cache & list_cache(tmp_path))).write_bytes(b"corrupt")
    assert describe_dataset(build_files(tmp_path, files)) == describe_dataset(first)


def test_decimal_mark_and_total_row_are_detected_for_each_file(tmp_path):
    values = [["1,500", "2,5"], ["1,500", "2.5"], ["1,500"], ["3.800"], ["2"]] * 4
    contents = ["text;label\n" + "".join(f"good;{value}\n" for value in column) for column in values]
    contents[9] = "text;label\na;2\nb;3\nTotal;5\n"
    overrides = LENIENT | {"task.type": "regression", "split": "none"}
    dataset = assert_sets_change_nothing(
        tmp_path, write_files(tmp_path / "in", "csv", contents + contents[4:5] * 40), overrides
    )
    assert {1.5, 1500} < {record["label_ids"] for record in read_split(dataset)}
    assert dataset.manifest.rows.rejected == 5


def test_label_status_and_optional_column_are_detected_for_each_held_out_file(tmp_path):
    train = write_files(tmp_path / "train", "csv", ["text,label,w\ngood,0,1\nbad,1,2\n"] * 20)
    unlabelled = ["text\ngood\n", "text,w\nbad,3\n", "text,label\nfine,\n", "text,label\nslow,-1\n"]
    test = write_files(tmp_path / "test", "csv", [content for content in unlabelled for _ in range(3)])
    dataset = assert_sets_change_nothing(tmp_path, {"train": train, "test": test}, {"task.weight": "w"})
    assert (dataset.manifest.splits["test"].rows, dataset.manifest.splits["test"].labelled) == (12, False)


def test_class_names_and_column_types_apply_to_each_file(tmp_path):
    (tmp_path / "in").mkdir()
    for index in range(24):
        names = ["neg", "pos"] if index % 8 < 4 else ["pos", "neg"]
        features = {"info": {"features": {"label": {"_type": "ClassLabel", "names": names}}}}
        texts = pa.array([f"good {index}", "bad"], pa.string() if index % 12 < 6 else pa.large_string())
        table = pa.table({"text": texts, "label": [0, 0]}, metadata={"huggingface": json.dumps(features)})
        pq.write_table(table, tmp_path / f"in/{index:02}.parquet")
    dataset = assert_sets_change_nothing(
        tmp_path, str(tmp_path / "in"), {"task.labels": ["neg", "pos"], "split": "none"}
    )
    assert dataset.manifest.splits["train"].label_counts == {"neg": 24, "pos": 24}


def test_map_that_drops_whole_files_does_not_divide_a_set(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("set_filter.py").write_text("def keep(row):\n    return row if row['label'] == 'pos' else None\n")
    for index, row in enumerate(make_rows(FILE_COUNT)):
        write_jsonl(tmp_path / f"in/{index:03}.jsonl", [row])
    dataset = assert_sets_change_nothing(tmp_path, str(tmp_path / "in"), {"input.map": "set_filter:keep"})
    assert dataset.manifest.filtered_by_map > 10 > len(list_cache(tmp_path / "sets"))


def test_custom_task_gets_each_file_by_itself(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("file_task.py").write_text(
        "import pyarrow as pa\n"
        "from tokenbeam.transforms.tasks.encode import Encode\n"
        "class FileTask(Encode):\n"
        "    def tokenize(self, batch, tokenizer):\n"
        "        labels = pa.array([batch.file.name] * len(batch), pa.large_string())\n"
        "        return super().tokenize(batch, tokenizer).add(label=labels)\n"
    )
    files = write_files(tmp_path / "in", "txt", [f"good {index}" for index in range(20)])
    assert len(build_files(tmp_path, files, {"task.type": "file_task:FileTask"}).manifest.labels) == 20
    assert len(list_cache(tmp_path)) == 20


@pytest.mark.parametrize(
    ("extension", "content", "overrides", "expected"),
    [
        ("csv", "text,other\ngood,pos\n", {}, "005.csv: it has no column"),
        ("csv", "text,label\ngood,pos\nlabel,text\n", {}, "005.csv, line 3: it repeats the header"),
        ("csv", "text,label\ngood,pos\nbad\n", {}, "005.csv, line 3: it has 1 field"),
        ("csv", "text,label\ngood,pos\nbad\n", {"input.max_bad_rows": "1%"}, "005.csv, line 3: it has 1 field"),
        ("csv", "404 Not Found", {}, "005.csv: it is an HTTP error response"),
        ("jsonl", '{"text": "good"}', {}, "005.jsonl: it has no column"),
    ],
)
def test_error_names_its_file_and_line(tmp_path, monkeypatch, extension, content, overrides, expected):
    monkeypatch.setattr("tokenbeam.pipeline.builder.check_sample", lambda *_: None)
    monkeypatch.setattr(file_sets, "hash_name", lambda name: file_sets.MEAN_SET_COST - 1)
    valid = "text,label\ngood,pos\n" if extension == "csv" else '{"text": "good", "label": "pos"}'
    files = write_files(tmp_path / "in", extension, [*[valid] * 5, content, *[valid] * 5])
    messages = []
    for build in build_files, build_without_sets:
        with pytest.raises(TokenbeamError, match=re.escape(expected)) as error:
            build(tmp_path, files, overrides)
        messages.append((error.type, str(error.value)))
    assert messages[0] == messages[1]
