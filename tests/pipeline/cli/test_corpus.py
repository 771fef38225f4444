"""What the summary, the dry run, `inspect` and the report say about `configs/pretraining.yaml`."""

import html
import json
import re
from pathlib import Path

import pytest
from support.builds import CHECKOUT, build_files, write_config, write_jsonl

from tokenbeam.dataset import Dataset
from tokenbeam.pipeline.cli import run_command

REMOVED = {
    "gopher_quality.min_words": 1,
    "gopher_repetition.max_duplicate_lines": 1,
    "decontaminate.arithmetic": 1,
    "dedup.near": 1,
    "mixture": 1,
}


@pytest.fixture
def run_cli(capsys):
    __import__("transformers.models.auto.tokenization_auto")  # With it imported, the tokenizer loads in this process.

    def run(*arguments):
        capsys.readouterr()
        assert run_command(list(map(str, arguments))) == 0
        return re.sub(" +", " ", "".join(capsys.readouterr()))

    return run


def test_every_step_and_source_is_reported(tmp_path, run_cli):
    build = ["build", CHECKOUT / "configs/pretraining.yaml", "--set", f"output.path={tmp_path}"]
    dry_run, summary, dataset = run_cli(*build, "--dry-run"), run_cli(*build), Dataset.open(tmp_path)
    web = dataset.manifest.sources["web"]
    assert dataset.manifest.removed_by_rule == REMOVED
    assert sum(source.train_tokens for source in dataset.manifest.sources.values()) == dataset.split("train").tokens

    assert "web 12 9 1,050 70.0% 70.0%" in dry_run
    assert "Removed by decontaminate.arithmetic" in dry_run and "Our class worked through" in dry_run
    page = Path(dataset.path, "report.html").read_text()
    report = " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())
    for text in summary, run_cli("inspect", tmp_path), report:
        assert re.search(rf"web 12 8 {web.train_tokens:,} [\d.]+% 70.0% {web.epochs:.2f}", text)
        assert "dedup.near 1 4.8% 1 0 0" in text
    assert re.search(r"Our class worked through.* item 2 of arithmetic\.jsonl", report)
    assert re.search(r"Swifts spend almost.* 9\d% similar to row 4 of pages\.jsonl", report)
    assert "lists every one, 4 in all." in report


def test_dry_run_estimates_the_sources_of_a_large_input_and_predicts_a_refusal(tmp_path, run_cli):
    sources = {
        name: {"files": write_jsonl(tmp_path / f"{name}.jsonl", [{"text": f"{text} {row}"} for row in range(count)])}
        for name, text, count in [("large", "good app " * 50, 4000), ("small", "bad", 500)]
    }
    keys = {"input.sources": sources, "task": {"type": "causal_lm", "max_length": 128}}
    keys |= {"mixture": {"temperature": 3, "max_epochs": 4}}
    config, actual = write_config(tmp_path, None, keys), build_files(tmp_path, None, keys).manifest.sources
    estimated = json.JSONDecoder().raw_decode(run_cli("build", config, "--dry-run", "--json"))[0]["sources"]
    for name, source in actual.items():
        for key in "train_rows", "train_tokens", "epochs":
            assert estimated[name][key] == pytest.approx(getattr(source, key), rel=0.05)
    assert "the build would stop. mixture.tokens is 1,000,000," in run_cli(
        "build", config, "--dry-run", "--set", "mixture.tokens=1M"
    )
