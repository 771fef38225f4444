"""Compares records with tf-models-official, installed on first use. docs/model-garden.md lists the differences."""

import csv
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.builds import CHECKOUT, load_reference_tokenizer, read_split, read_split_in_input_order
from support.tokenization import BERT

from tokenbeam.pipeline import build
from tokenbeam.pipeline.config import load_config

pytestmark = pytest.mark.slow

PROCESSORS = {"CoLA": "Cola", "SST-2": "Sst", "MRPC": "Mrpc", "QQP": "Qqp", "STS-B": "StsB", "MNLI": "Mnli"}
PROCESSORS |= {"QNLI": "Qnli", "RTE": "Rte", "WNLI": "Wnli"}
FEATURE_NAMES = {"input_word_ids": "input_ids", "input_type_ids": "segment_ids"}


@pytest.fixture(scope="module")
def vocab(tmp_path_factory):
    return load_reference_tokenizer(BERT).backend_tokenizer.model.save(str(tmp_path_factory.mktemp("vocab")))[0]


def run_model_garden(directory, jobs):
    """Run `jobs` with `garden.py`, and return each job's result."""
    script = "from benchmarks.environments import ensure_environment; print(ensure_environment('model_garden'))"
    python = subprocess.check_output([sys.executable, "-c", script], cwd=CHECKOUT, text=True).strip()
    (directory / "jobs.json").write_text(json.dumps(jobs, default=str))
    command = [python, Path(__file__).with_name("garden.py"), directory / "jobs.json", directory / "results"]
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": ""})
    assert process.returncode == 0, process.stderr[-3000:]
    return pickle.loads((directory / "results").read_bytes())


def build_dataset(directory, files, vocab, **config):
    output = {"path": str(directory), "shuffle": False}
    return build({"input": {"files": files}, "tokenizer": vocab, "output": output, **config})


def find_differences(actual, reference):
    """Return (record index, feature name) for each feature of `reference` that differs in `actual`."""
    return [
        (index, name)
        for index, (actual_record, expected_record) in enumerate(zip(actual, reference, strict=True))
        for name, values in expected_record.items()
        if values != (actual_record[name] if isinstance(actual_record[name], list) else [actual_record[name]])
    ]


def test_presets(tmp_path, real_data, vocab):
    with open(real_data / "SOURCES.tsv") as file:
        row_counts = {row["file"]: int(row["rows"]) for row in csv.DictReader(file, delimiter="\t")}
    actual, jobs = {}, {}
    for name, processor in PROCESSORS.items():
        directory = shutil.copytree(real_data / "glue" / name, tmp_path / name)
        for sample in directory.glob("*_sample.tsv"):
            sample.rename(directory / sample.name.replace("_sample", ""))
        # Model Garden 2.20 puts MNLI's hypothesis first.
        task = {"text": "sentence2", "text_pair": "sentence1"} if name == "MNLI" else {}
        preset = "glue/" + name.lower().replace("-", "")
        data = build_dataset(tmp_path / "out" / name, str(directory), vocab, preset=preset, task=task)
        files = data.manifest.config["input"]["files"]
        assert len(files) == len(list(directory.iterdir()))
        for split, path in files.items():
            key = f"glue/{name}/{Path(path).name}".replace(".tsv", "_sample.tsv" if name == "QQP" else ".tsv")
            actual[key] = read_split_in_input_order(data, split)
            is_labelled = actual[key][0]["label_ids"] != -1
            assert is_labelled == (not split.startswith("test") or name == "WNLI")
            jobs[key] = ["glue", processor, path, "train" if is_labelled else "test", vocab, 128]
    data = build_dataset(tmp_path / "out/pawsx", str(real_data / "pawsx"), vocab, preset="pawsx/zh")
    for split in ("dev", "test"):
        actual[f"pawsx/zh/{split}_2k.tsv"] = read_split_in_input_order(data, split)
        jobs[f"pawsx/zh/{split}_2k.tsv"] = ["pawsx", real_data / "pawsx", split, vocab, 128]
    assert {key: len(records) for key, records in actual.items()} == {
        key: rows for key, rows in row_counts.items() if key.startswith(("glue/", "pawsx/"))
    }

    for label, text in {"neg": "Dull.<br /><br />Very dull. " * 200, "pos": " Good\nfilm.<br />\n"}.items():
        (tmp_path / "imdb/train" / label).mkdir(parents=True)
        (tmp_path / "imdb/train" / label / "0_1.txt").write_text(text)
    actual["imdb"] = read_split_in_input_order(
        build_dataset(tmp_path / "out/imdb", str(tmp_path / "imdb"), vocab, preset="imdb")
    )
    jobs["imdb"] = ["imdb", tmp_path / "imdb", vocab, 512]

    for key, reference in run_model_garden(tmp_path, jobs).items():
        if jobs[key][3] == "test" and jobs[key][0] == "glue":  # Model Garden writes the placeholder label 0.
            assert {record.pop("label_ids")[0] for record in reference} == {0}
            assert {record["label_ids"] for record in actual[key]} == {-1}
        assert not find_differences(actual[key], reference), key


def test_tagging_and_squad(tmp_path, real_data, vocab):
    files = {"train": "wnut17train.conll", "dev": "emerging.dev.conll", "test": "emerging.test.annotated"}
    files = {split: str(real_data / "ner/wnut17" / name) for split, name in files.items()}
    config = {"input": {"files": files, "format": "conll"}, "task": {"type": "token_classification", "max_length": 32}}
    tagged = build_dataset(tmp_path / "tagging", files, vocab, **config)
    jobs = {}
    for split, path in files.items():  # Model Garden fails on the tab that some blank lines contain.
        (tmp_path / split).write_text(Path(path).read_text().replace("\n\t\n", "\n\n"))
        jobs[split] = ["tagging", tmp_path / split, tagged.manifest.labels, vocab, 32]
    squads = {"1": real_data / "xquad/xquad.en.json", "2": real_data / "squad2_samples/noanswer.json"}
    jobs |= {version: ["squad", path, vocab, version == "2"] for version, path in squads.items()}
    reference = run_model_garden(tmp_path, jobs)

    assert [tagged.split(split).rows for split in files] == [3394, 1009, 1287]
    for split in files:
        assert not find_differences(read_split(tagged, split), reference[split]), split

    for version, path in squads.items():
        task = {"type": "question_answering", "max_length": 384}
        data = build_dataset(tmp_path / f"squad{version}", {"train": str(path)}, vocab, task=task)
        (meta, expected), actual = reference[version], read_split(data)
        actual_meta = json.loads(Path(data.path, "input_meta_data").read_text())
        assert actual_meta.items() >= (meta | {"version_2_with_negative": True}).items()
        assert find_differences(actual, expected) == ([(469, "end_positions")] if version == "1" else [])
        if version == "1":  # This answer stops within a word: "… (2,70". Model Garden takes all of the word.
            ids, end, [expected_end] = (
                actual[469]["input_ids"],
                actual[469]["end_positions"],
                expected[469]["end_positions"],
            )
            assert load_reference_tokenizer(BERT).convert_ids_to_tokens(ids[end - 2 : expected_end + 1]) == [
                "2",
                ",",
                "700",
                ",",
                "000",
            ]


def test_model_garden_loaders_read_output(tmp_path):
    names = ["classification", "regression", "masked_lm", "token_classification", "question_answering"]
    datasets = {}
    for name in names:
        config = load_config(CHECKOUT / f"configs/{name}.yaml").config.model_dump(exclude_unset=True)
        datasets[name] = build(
            config | {"tokenizer": load_reference_tokenizer(BERT), "output": {"path": str(tmp_path / name)}}
        )
    jobs = {
        f"{name} {is_training}": ["load", data.path, "train", is_training]
        for name, data in datasets.items()
        for is_training in (True, False)
    }
    for job, batch in run_model_garden(tmp_path, jobs).items():
        stored = read_split(datasets[job.split()[0]])
        assert len(batch) >= 4
        expected = [tuple(record[FEATURE_NAMES.get(name, name)] for name in batch) for record in stored]
        records = list(zip(*batch.values(), strict=True))
        # For training, a loader repeats the records before it shuffles them.
        assert (
            all(row in expected for row in records) if job.endswith("True") else sorted(records) == sorted(expected)
        ), job
        assert len(records) == len(stored)
