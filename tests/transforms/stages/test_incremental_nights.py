"""A stateful property test of `output.incremental`: after any history, a version holds what a fresh build does."""

import contextlib
import json
import signal
import subprocess
import time
from collections import Counter
from random import Random

import numpy as np
import pytest
from support import servers
from support.builds import COMMAND, WORDS, build_files, make_config

from tokenbeam.dataset import Dataset, storage, versions
from tokenbeam.dataset.verify import verify_version
from tokenbeam.pipeline import build, cli
from tokenbeam.transforms.stages import segments

pytestmark = pytest.mark.slow

CONFIGS = {
    "classification": {"dedup": "exact", "task.text_pair": "other"},
    "packed": {
        "task": {"type": "causal_lm", "max_length": 128},
        "split": {"ratios": {"train": 0.7, "dev": 0.3}, "per_row": True},
        "output.hosts": 2,
        "output.format": "array_record",
    },
    "near": {"dedup": "near", "split": "none", "task.max_length": 24, "output.format": "parquet"},
}
COMPARED_FIELDS = {"rows", "label_counts", "tokens", "unknown_tokens", "truncated", "overlap", "twins_dropped"}


class Nights:
    """A dataset in `root`, a directory or a bucket, and the random actions on it."""

    def __init__(self, root, fresh_directory, config_name, seed):
        self.root, self.fresh_directory, self.random = root, fresh_directory, Random(seed)
        self.overrides = CONFIGS[config_name] | {"gates": {"max_row_drop": None}, "input.max_bad_rows": "100%"}
        self.config = make_config(fresh_directory, f"{root}/in", self.overrides | {"output.path": f"{root}/out"})
        self.config["output"]["incremental"] = True
        self.word_count = 150 if config_name == "near" else 8
        self.files, self.taken_over_count = {}, 0
        self.add_file()

    def make_row(self):
        old_rows = [row for rows in self.files.values() for row in rows if row.get("text")]
        kind = self.random.choices(["new", "duplicate", "similar", "empty", "bad"], [90, 4, 2, 2, 2])[0]
        if kind == "new" or not old_rows:
            text = " ".join(self.random.choices([*WORDS, "東"], k=self.word_count))
            return {"text": text, "other": "fine", "label": self.random.choice(["neg", "pos"])}
        row = self.random.choice(old_rows)
        # An accent gives the same token ids in another split.
        similar = row | {"text": row["text"].replace("a", "á", 1) + " app" * (self.word_count > 8)}
        return {"duplicate": row, "similar": similar, "empty": row | {"text": "", "other": ""}, "bad": {}}[kind]

    def write_file(self, name, rows):
        self.files[name] = rows
        storage.write(f"{self.root}/in/{name}", "".join(json.dumps(row) + "\n" for row in rows))

    def delete_file(self, name=None):
        name = name or self.random.choice([*self.files])
        storage.delete([f"{self.root}/in/{name}"])
        rows = self.files.pop(name)
        if not self.files:
            self.add_file()
        return rows

    def add_file(self, rows=None):
        rows = rows or [self.make_row() for _ in range(self.random.randint(20, 60))]
        self.write_file(f"{self.random.randrange(10**6)}.jsonl", rows)

    def edit_file(self):
        name = self.random.choice([*self.files])
        self.write_file(name, [*self.files[name][2:], self.make_row()])

    def rename_file(self):
        self.add_file(self.delete_file())

    def copy_file(self):
        self.add_file(self.random.choice([*self.files.values()]))

    def prune_versions(self):
        assert cli.run_command(["prune", f"{self.root}/out", "--keep", "1"]) == 0

    def roll_back(self):
        if names := [manifest.version for manifest in versions.list_versions(f"{self.root}/out")[:-1]]:
            assert cli.run_command(["rollback", f"{self.root}/out", "--to", self.random.choice(names)]) == 0
            assert cli.run_command(["rollback", f"{self.root}/out", "--resume"]) == 0

    def delete_cache(self):
        storage.delete_directory(f"{self.root}/out/.work")

    def kill_build(self):
        """Kill a build once it has written some files of its version."""
        self.add_file()
        storage.write(config_path := f"{self.root}/config.yaml", json.dumps(self.config))
        known_names, file_count = set(storage.list_directories(f"{self.root}/out")), self.random.randint(1, 8)
        with subprocess.Popen([*COMMAND, "build", config_path], stderr=subprocess.DEVNULL) as process:
            while process.poll() is None:
                new_names = set(storage.list_directories(f"{self.root}/out")) - known_names - {".work"}
                if sum(1 for name in new_names for _ in storage.walk(f"{self.root}/out/{name}")) >= file_count:
                    process.kill()
                time.sleep(0.002)
        assert process.returncode == -signal.SIGKILL

    def build_and_check(self):
        dataset = build(self.config)
        fresh = build_files(self.fresh_directory, f"{self.root}/in", self.overrides | {"output.keep": 1})
        assert verify_version(dataset) == []
        assert (dataset.manifest.rows, dataset.labels) == (fresh.manifest.rows, fresh.labels)
        for name, split in dataset.manifest.splits.items():
            fields = {"rows", "label_counts"} if self.word_count > 8 else COMPARED_FIELDS  # Near-duplicates differ.
            assert split.model_dump(include=fields) == fresh.split(name).model_dump(include=fields)
            assert count_rows(dataset, name) == count_rows(fresh, name)
            assert len(split.segments) <= segments.MAX_SMALL_SEGMENTS
            self.taken_over_count += sum(segment.version != dataset.manifest.version for segment in split.segments)
        assert len(dataset.split("train").shards) % self.config["output"].get("hosts", 1) == 0
        if "example_id" in dataset.manifest.features:
            self.check_example_ids(dataset)

    def check_example_ids(self, dataset):
        located = [dataset.locate_records(name) for name in dataset.manifest.splits]
        rows = [(path, row) for item in located for path, row in zip(item["file"], item["row"], strict=True)]
        labels = np.concatenate([dataset.head(name, 10**6)["label_ids"] for name in dataset.manifest.splits])
        assert len(set(rows)) == len(rows)
        assert [self.files[path.rpartition("/")[2]][row]["label"] for path, row in rows] == [
            dataset.labels[label] for label in labels
        ]


def count_rows(dataset, split):
    """Count the distinct rows of `split`, by token ids and label."""
    columns = dataset.head(split, 10**6)
    if "label_ids" in columns:
        return Counter(zip(map(tuple, columns["input_ids"].tolist()), columns["label_ids"].tolist(), strict=True))
    return Counter(
        tuple(ids[segment_ids == segment].tolist())
        for ids, segment_ids in zip(columns["input_ids"], columns["segment_ids"], strict=True)
        for segment in range(1, segment_ids.max() + 1)
    )


@contextlib.contextmanager
def open_root(store, directory):
    if store == "disk":
        yield str(directory)
    else:
        with {"s3": servers.serve_s3, "gcs": servers.serve_gcs}[store]() as bucket:
            yield f"{bucket.uri}/nights"


@pytest.mark.parametrize(
    ("store", "config_name", "seed"),
    [("disk", "classification", 0), ("disk", "near", 1), ("s3", "packed", 2), ("gcs", "classification", 3)],
)
def test_every_version_equals_a_fresh_build(tmp_path, monkeypatch, store, config_name, seed):
    __import__("transformers.models.auto.tokenization_auto")  # With it imported, the tokenizer loads in this process.
    monkeypatch.setattr(segments, "MAX_SMALL_SEGMENTS", 3)
    with open_root(store, tmp_path) as root:
        nights = Nights(root, tmp_path / "fresh", config_name, seed)
        changes = [nights.add_file] * 5 + [nights.edit_file, nights.rename_file, nights.copy_file, nights.delete_file]
        events = [nights.prune_versions, nights.roll_back, nights.delete_cache, nights.kill_build] + [None] * 5
        nights.build_and_check()
        for actions in zip(*(nights.random.sample(items, len(items)) for items in (changes, events)), strict=True):
            for action in filter(None, actions):
                action()
            nights.build_and_check()
        assert nights.taken_over_count >= 3
        for manifest in versions.list_versions(f"{root}/out"):
            assert verify_version(Dataset.open(f"{root}/out/{manifest.version}")) == []
