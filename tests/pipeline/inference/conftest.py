import functools

import pytest

from tokenbeam.pipeline.inference.tokenizer_selection import load_tokenizer

load_cached_tokenizer = functools.cache(load_tokenizer)


@pytest.fixture(autouse=True)
def working_directory(tmp_path_factory, monkeypatch):
    """Unlike `tmp_path`, the path omits the test name, which could match the pattern for an error message."""
    monkeypatch.chdir(directory := tmp_path_factory.mktemp("case"))
    return directory


@pytest.fixture(autouse=True)
def cache_tokenizers(monkeypatch):
    monkeypatch.setattr("tokenbeam.pipeline.inference.load_tokenizer", load_cached_tokenizer)
    monkeypatch.setattr("tokenbeam.pipeline.inference.trial_run.load_tokenizer", load_cached_tokenizer)
