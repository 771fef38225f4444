"""Filters and decontamination in a build. Their libraries are tested in `tests/transforms/curation`."""

import gzip
import json
from pathlib import Path
from random import Random

import pytest
from support.builds import build_files, build_rows, make_config, read_dropped_rows, read_shard_bytes, write_jsonl

from tokenbeam.dataset.errors import TokenbeamError

TASK = {"task": {"type": "causal_lm", "max_length": 64}, "split": "none"}
QUESTION = "Janet's ducks lay 16 eggs per day, and she sells all of them at the market for $2 each."
MIN_WORDS_FILTER = {"gopher_quality": {"min_words": 30}}


def make_document(seed, word_count=60):
    random = Random(seed)
    return "the and " + " ".join("".join(random.choices("abcdefghij", k=5)) for _ in range(word_count)) + "."


def test_steps_apply_in_order_and_name_their_rule(tmp_path):
    quote = QUESTION.upper().replace("'", "").replace(" ", "\n", 3)
    texts = [
        make_document(0),
        "Too short. " + QUESTION[:-9],
        f"{make_document(1)} {quote}",
        make_document(0),
        "",
        make_document(2),
    ]
    files = {
        "train": write_jsonl(tmp_path / "train.jsonl", [{"text": text} for text in texts]),
        "test": write_jsonl(tmp_path / "test.jsonl", [{"text": f"{make_document(3)} {QUESTION}"}]),
    }
    benchmark_path = write_jsonl(tmp_path / "math/test.jsonl", [{"question": "Why?"}, {"question": QUESTION}])
    overrides = TASK | {
        "filters": MIN_WORDS_FILTER,
        "decontaminate": {"files": {"math": benchmark_path}, "text": "question"},
        "dedup": "exact",
    }
    dataset = build_files(tmp_path, files, overrides)
    manifest, (short, quoting, duplicate, empty) = dataset.manifest, read_dropped_rows(dataset)
    assert dict(manifest.rows) == {"read": 7, "kept": 3, "empty": 1, "duplicate": 1, "rejected": 0, "filtered": 2}
    assert manifest.removed_by_rule == {"gopher_quality.min_words": 1, "decontaminate.math": 1, "dedup.exact": 1}
    assert dict(manifest.benchmarks["math"]) == {"items": 2, "short_items": 0, "ignored_items": 1}
    assert (manifest.filtered_by_task, manifest.splits["test"].rows) == (0, 1)
    assert (short["position"], short["rule"], short["text"]) == (2, "gopher_quality.min_words", texts[1])
    assert (quoting["benchmark"], quoting["item"]) == ("math", {"file": "test.jsonl", "position": 2})
    assert (duplicate["rule"], "rule" in empty) == ("dedup.exact", False)

    assert build_files(tmp_path, files, overrides).path == dataset.path
    write_jsonl(Path(benchmark_path), [{"question": make_document(2)[20:200]}])
    rebuilt = build_files(tmp_path, files, overrides)
    assert [row["position"] for row in read_dropped_rows(rebuilt) if "benchmark" in row] == [6]
    assert read_shard_bytes(rebuilt) == read_shard_bytes(build_files(tmp_path / "fresh", files, overrides))


def test_filter_that_drops_most_of_a_source_stops_the_build(tmp_path):
    sources = {
        "web": {"files": write_jsonl(tmp_path / "web.jsonl", [{"text": make_document(row)} for row in range(20)])},
        "code": {"files": write_jsonl(tmp_path / "code.jsonl", [{"text": "x = 1"}] * 3)},
    }
    overrides = TASK | {"input.sources": sources, "filters": ["gopher_quality"]}
    with pytest.raises(TokenbeamError, match=r"gopher_quality drops 100% of the 3 rows of code \(3 by .*min_words\)"):
        build_files(tmp_path, None, overrides)
    manifest = build_files(tmp_path, None, overrides | {"input.sources.code.filters": []}).manifest
    assert manifest.rows.kept == 23
    assert manifest.work.tokenized_bytes == (tmp_path / "code.jsonl").stat().st_size


def test_benchmark_is_found_in_every_part_of_a_conversation(tmp_path):
    def make_row(system, question, answer):
        roles = zip(("system", "user", "assistant"), (system, question, answer), strict=True)
        return {"messages": [{"role": role, "content": text} for role, text in roles]}

    rows = [make_row(*(QUESTION if part == index else "good" for part in range(3))) for index in range(4)]
    template = "{% for message in messages %}{{ message.role }}: {{ message.content }} [SEP] {% endfor %}"
    overrides = TASK | {
        "task": {"type": "chat", "max_length": 256},
        "tokenizer": {"name": make_config(tmp_path, None)["tokenizer"], "options": {"chat_template": template}},
        "decontaminate.files": write_jsonl(tmp_path / "math.jsonl", [{"text": QUESTION}]),
    }
    dropped_rows = read_dropped_rows(build_rows(tmp_path, rows, overrides))
    assert [(row["position"], row["benchmark"]) for row in dropped_rows] == [(1, "math"), (2, "math"), (3, "math")]


def test_long_list_of_dropped_rows_is_compressed(tmp_path):
    rows = [{"text": make_document(0)}] + [{"text": f"page {row}"} for row in range(5000)]
    dataset = build_rows(tmp_path, rows, TASK | {"filters": "gopher_quality", "gates.max_filtered": None})
    (path,) = Path(dataset.path).glob("rejected/*")
    assert path.stat().st_size < (tmp_path / "rows.jsonl").stat().st_size / 4
    assert [json.loads(line)["position"] for line in gzip.decompress(path.read_bytes()).splitlines()] == [
        *range(2, 5002)
    ]
    assert str(path.relative_to(dataset.path)) in dataset.manifest.files
