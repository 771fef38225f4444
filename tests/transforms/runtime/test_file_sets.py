from random import Random

import pytest

from tokenbeam.transforms.readers.base import SourceFile
from tokenbeam.transforms.runtime import file_sets
from tokenbeam.transforms.runtime.file_sets import MAX_SEPARATE_FILES, MAX_SMALL_FILE_BYTES, find_file_sets


def make_file(name, size=1000, split=None, format="text"):
    return SourceFile(f"/in/{name}", name, split, size, "1", format, None)


def list_sets(files):
    return {tuple(files[indices.start : indices.stop]) for indices in find_file_sets(files)}


def test_few_small_files_form_no_set():
    files = [make_file(f"{index}.txt") for index in range(MAX_SEPARATE_FILES + 1)]
    assert find_file_sets(files)
    assert not find_file_sets([*files[1:], make_file("large.txt", MAX_SMALL_FILE_BYTES + 1)])


@pytest.mark.parametrize("change", [{"size": MAX_SMALL_FILE_BYTES + 1}, {"split": "dev"}, {"format": "csv"}])
def test_set_excludes_large_file_and_other_split_or_format(change):
    files = [make_file(f"{index:04}.txt", **change if index == 500 else {}) for index in range(1000)]
    assert [index for indices in find_file_sets(files) for index in indices] == [*range(500), *range(501, 1000)]


def test_set_cost_is_bounded_when_no_name_is_a_boundary(monkeypatch):
    monkeypatch.setattr(file_sets, "hash_name", lambda name: file_sets.MEAN_SET_COST - 1)
    assert [*map(len, find_file_sets([make_file(f"{index}.txt", 0) for index in range(1100)]))] == [512, 512, 76]


def test_one_changed_file_changes_only_neighbouring_sets():
    random = Random(0)
    files = [make_file(f"{index:05}.txt", random.randrange(4000)) for index in range(10_000)]
    original = list_sets(files)
    assert 60 < len(original) < 120
    for _ in range(20):
        index = random.randrange(len(files))
        for replacement in [], [files[index]._replace(size=100_000)], [files[index], make_file(f"{index:05}a.txt")]:
            assert len(list_sets([*files[:index], *replacement, *files[index + 1 :]]) - original) <= 3
