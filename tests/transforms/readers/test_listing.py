import glob
import os
import random

import pytest
from support.builds import make_config
from support.readers import write_file

from tokenbeam.dataset.errors import ConfigError
from tokenbeam.pipeline import build
from tokenbeam.transforms.config.sections import InputOptions
from tokenbeam.transforms.readers import listing
from tokenbeam.transforms.readers.files import MAX_SKIPPED_FILES, list_input

VERSION = "20270102T170000Z-3fa9c1d2"


@pytest.fixture
def create_paths(tmp_path):
    """Create files, and symlinks written as `name -> target`."""

    def create_from_specs(*specs):
        for spec in specs:
            name, is_link, target = spec.partition(" -> ")
            path = write_file(tmp_path, name, "text\n")
            if is_link:
                path.unlink()
                path.symlink_to(target)

    return create_from_specs


@pytest.fixture
def list_paths(tmp_path):
    """Return the paths that are read, and the reason for each skipped path, relative to `tmp_path`."""

    def list_relative_paths(*patterns, output_directories=()):
        options = InputOptions(files=[f"{tmp_path}/{pattern}" for pattern in patterns])
        files, skipped = list_input(options, [f"{tmp_path}/{directory}" for directory in output_directories])
        prefix = f"{tmp_path}/"
        reasons = {file.path.removeprefix(prefix): file.reason.replace(prefix, "") for file in skipped}
        return [file.path.removeprefix(prefix) for file in files], reasons

    return list_relative_paths


@pytest.mark.parametrize("pattern", ["in", "in/**/*.csv", "in/**", "in/*"])
def test_file_is_read_once_under_its_real_path(create_paths, list_paths, pattern):
    create_paths("in/day/x.csv", "in/alias -> day", "in/a.csv -> day/x.csv", "in/day/loop -> ..", "in/day/self -> .")
    paths, skipped = list_paths(pattern)
    assert paths == ["in/day/x.csv"]
    assert skipped["in/a.csv"] == "same file as in/day/x.csv"
    assert skipped["in/alias/"] == "same directory as in/day"


def test_real_path_is_preferred_across_patterns(create_paths, list_paths):
    create_paths("in/day/x.csv", "in/alias -> day")
    assert list_paths("in/alias", "in/day")[0] == list_paths("in/day", "in/alias")[0] == ["in/day/x.csv"]


def test_link_keeps_its_name_if_the_target_is_not_matched(create_paths, list_paths):
    create_paths("blobs/3f", "in/b.csv -> ../blobs/3f", "in/a.csv -> ../blobs/3f", "in/.data/c.csv", "in/new -> .data")
    assert list_paths("in")[0] == ["in/a.csv", "in/new/c.csv"]


def test_same_file_in_two_splits_is_refused(create_paths, tmp_path):
    create_paths("train/a.csv", "test/b.csv -> ../train/a.csv")
    with pytest.raises(ConfigError, match=r"a\.csv \(the same file as .*b\.csv\) is in both input.files.test and"):
        list_input(InputOptions(files={split: f"{tmp_path}/{split}" for split in ("train", "test")}), [])


@pytest.mark.parametrize(
    ("link", "pattern"),
    [
        ("in/b.csv -> absent", "in"),
        ("in/b.csv -> absent", "in/*.csv"),
        ("in/b.csv -> absent", "in/b.csv"),
        ("in/b.csv -> b.csv", "in"),
        ("in/b -> absent", "in/**/*.csv"),
        ("in/b -> absent", "in/b/*.csv"),
    ],
)
def test_dangling_symlink_is_refused(create_paths, list_paths, link, pattern):
    create_paths("in/a.csv", link)
    with pytest.raises(ConfigError, match=r"in/b(\.csv)? is a dangling symlink"):
        list_paths(pattern)


def test_dangling_symlink_that_cannot_be_input_is_ignored(create_paths, list_paths):
    create_paths("in/a.csv", "in/.#a.csv -> editor-lock", "in/notes -> absent")
    assert list_paths("in/*.csv")[0] == ["in/a.csv"]


@pytest.mark.parametrize("output", ["in/out", "in", "link"])
def test_dataset_output_is_neither_read_nor_listed(create_paths, list_paths, output):
    output_files = ["LATEST", ".rollback.json", f"{VERSION}/rejected/a.jsonl", ".work/identities.json"]
    directory = "in" if output == "in" else "in/out"
    create_paths(
        "in/a.csv",
        "link -> in/out",
        *(f"{directory}/{name}" for name in output_files),
        "in/work/0123456789abcdef/a.json",
    )
    assert list_paths("in", output_directories=[output, "in/work"]) == (["in/a.csv"], {})


@pytest.mark.parametrize("output", ["in/out", "link"])
def test_input_under_the_output_is_refused(create_paths, list_paths, output):
    create_paths("in/a.csv", "in/out/b.jsonl", "in/out/train.log", "link -> in/out")
    with pytest.raises(ConfigError, match=r"in/out/b\.jsonl, which is under output\.path"):
        list_paths("in", output_directories=[output])
    assert list_paths("in/**/*.csv", output_directories=[output]) == (["in/a.csv"], {})
    assert list_paths("in", "in/out/b.jsonl", output_directories=[output]) == (
        ["in/a.csv", "in/out/b.jsonl"],
        {"in/out/train.log": "in the output directory"},
    )


def test_skipped_files_are_recorded(create_paths, list_paths, tmp_path):
    create_paths("in/a.csv", "in/_b.csv", "in/a.csv~", "in/README.md", "in/.git/x", "in/.git/y", "in/.caf\udce9")
    os.mkfifo(tmp_path / "in/pipe.csv")
    assert list_paths("in")[1] == {
        "in/_b.csv": "name starts with '_'",
        "in/a.csv~": "editor backup",
        "in/README.md": "documentation or metadata",
        "in/.git/": "name starts with '.'",
        "in/.caf\\udce9": "name starts with '.'",
        "in/pipe.csv": "not a regular file",
    }
    assert list(list_paths("in/*.csv", "in/_b.csv")[1]) == ["in/pipe.csv"]


def test_skipped_file_list_is_bounded(create_paths, list_paths):
    create_paths("in/a.csv", *(f"in/.{index}.crc" for index in range(MAX_SKIPPED_FILES + 7)))
    skipped = list_paths("in")[1]
    assert len(skipped) == MAX_SKIPPED_FILES + 1
    assert skipped["in/"].startswith("7 more")


@pytest.mark.parametrize("seed", range(30))
def test_local_and_remote_listings_equal_the_glob_module(create_paths, list_paths, tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    create_paths(
        *(f"in/{directory}{name}.csv" for directory in ("", "a/", "ab/", "a/a/", "a/b/", "a/b/a/") for name in "ab")
    )
    components = [*rng.choices(["*", "**", "a", "?", "[ab]*"], k=rng.randrange(3)), rng.choice(["*.csv", "[!a].csv"])]
    pattern = "/".join(["in", *components])
    expected = sorted(set(glob.glob(pattern, root_dir=tmp_path, recursive=True)))
    assert expected
    assert list_paths(pattern)[0] == expected
    monkeypatch.setattr(listing.Listing, "_walk_local", lambda self, real_root: self._walk_remote())
    assert list_paths(pattern)[0] == expected


@pytest.mark.slow
def test_skipped_files_reach_the_manifest_and_do_not_outdate_it(create_paths, tmp_path):
    write_file(tmp_path, "in/a.txt", "good\nbad\n")
    create_paths("in/_SUCCESS")
    keys = {"task": {"type": "encode", "max_length": 4}, "split": "none", "output.path": f"{tmp_path}/in/out"}
    config = make_config(tmp_path, f"{tmp_path}/in", keys)
    manifest = build(config).manifest
    assert [file.path for file in manifest.skipped_files] == [f"{tmp_path}/in/_SUCCESS"]
    create_paths("in/README.md")
    assert build(config).manifest.version == manifest.version
