"""Modules outside the config's directory, module globals and environment variables are part of the cache key."""

import importlib
import os
import shutil
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.builds import run_cli, write_config
from support.readers import write_file

from tokenbeam.dataset import ConfigError, Dataset
from tokenbeam.transforms import user_code
from tokenbeam.transforms.user_code.installation import uninstall_user_code

PRELUDE = "import functools, importlib, os, re, sys\nfrom pathlib import Path\n"
CLEAN = "def clean(row):\n    return WORD\n"
READ_WORDS = "import pyarrow.parquet as pq\nload = lambda: pq.read_table(os.environ['COMMON'] + '/words')\n"
PRINT_DIGEST = """
import sys
from tokenbeam.transforms import user_code
print(user_code.collect_user_code(["cleaning:clean"], sys.argv[1], lambda path: False).state_digest)
"""


@pytest.fixture
def collect_code(tmp_path, monkeypatch):
    monkeypatch.setenv("COMMON", f"{tmp_path}/common")
    monkeypatch.setattr(sys, "path", list(sys.path))

    def collect_module(source):
        write_file(tmp_path, "job/cleaning.py", PRELUDE + source.replace("ROOT", str(tmp_path)))
        importlib.invalidate_caches()
        return user_code.collect_user_code(["cleaning:clean"], f"{tmp_path}/job", lambda path: False)

    yield collect_module
    uninstall_user_code()


def call_clean():
    return user_code.load_reference("cleaning:clean")({})


IMPORT_STYLES = {
    "pythonpath": "from stop_list import WORD\n" + CLEAN,
    "literal": "sys.path.insert(0, 'ROOT/common')\nfrom stop_list import WORD\n" + CLEAN,
    "relative": "sys.path.append(str(Path(__file__).parents[1] / 'common'))\nfrom stop_list import WORD\n" + CLEAN,
    "computed": "sys.path.insert(0, os.environ['COMMON'])\nfrom stop_list import WORD\n" + CLEAN,
    "lazy": "sys.path.append(os.environ['COMMON'])\ndef clean(row):\n    import stop_list\n    return stop_list.WORD\n",
    "dynamic": "sys.path.append('ROOT/common')\nWORD = importlib.import_module('stop_list').WORD\n" + CLEAN,
}


@pytest.mark.parametrize("style", IMPORT_STYLES)
def test_external_module_is_tracked_and_copied(tmp_path, collect_code, style):
    write_file(tmp_path, "common/stop_list.py", "from stop_data.english import WORD\n")
    if style == "pythonpath":
        sys.path.append(f"{tmp_path}/common")
    dumps = []
    for word in "old", "old", "new":
        write_file(tmp_path, "common/stop_data/english.py", f"import numpy, tokenbeam\nWORD = '{word}'\n")
        dumps.append(collect_code(IMPORT_STYLES[style]).model_dump())
        assert call_clean() == word
    assert dumps[0] == dumps[1] != dumps[2]
    assert set(dumps[2]["sources"]) == {"cleaning.py", "stop_list.py", "stop_data/english.py"}
    uninstall_user_code()
    shutil.rmtree(tmp_path / "common")
    user_code.UserCode.model_validate(dumps[0]).install()
    assert call_clean() == "old"


def test_computed_import_at_run_time_is_refused(tmp_path, collect_code):
    write_file(tmp_path, "common/stop_list.py", "WORD = 'old'\n")
    collect_code("sys.path.append('ROOT/common')\ndef clean(row):\n    importlib.import_module('stop_list')\n")
    with pytest.raises(ConfigError, match=r"imports stop_list from .*common at run time"):
        call_clean()


def test_launcher_can_import_the_rest_of_a_copied_package(tmp_path, collect_code):
    write_file(tmp_path, "common/shared_tools/__init__.py", "WORD = 'old'\n")
    write_file(tmp_path, "common/shared_tools/training.py", "EPOCHS = 3\n")
    sys.path.append(f"{tmp_path}/common")
    collect_code("from shared_tools import WORD\n" + CLEAN)
    assert importlib.import_module("shared_tools.training").EPOCHS == 3


def test_package_with_native_extension_is_tracked_without_a_copy(tmp_path, collect_code):
    write_file(tmp_path, "common/native_tools/__init__.py", "WORD = 'old'\n")
    write_file(tmp_path, "common/native_tools/_core.so", b"")
    code = collect_code("sys.path.append('ROOT/common')\nfrom native_tools import WORD\n" + CLEAN)
    assert (list(code.sources), list(code.installed)) == (["cleaning.py"], ["native_tools/__init__.py"])


@pytest.mark.parametrize(
    "statement",
    [
        "WORD = load()",
        "WORD = load()['word']",
        "WORD = load()['word'].to_numpy()",
        "WORD = load()['word'].to_numpy().astype('U')",
        "WORD = load().to_pandas()",
        "WORD = load().to_pandas()['word']",
        "WORD = load().to_pydict()",
        "WORD = set(load()['word'].to_pylist())",
        "WORD = re.compile('|'.join(set(load()['word'].to_pylist()))).sub",
        "WORD = [load().to_pylist()]\nWORD.append(WORD)",
        "WORD = functools.partial(print, load())",
        "WORD = (lambda words: lambda: words)(load())",
        "def WORD(words=load()): pass",
        "class WORD:\n    words = load()",
        "class Filter:\n    __slots__ = ['words']\nWORD = Filter()\nWORD.words = load()",
    ],
)
def test_natively_read_data_changes_digest(tmp_path, collect_code, statement):
    (tmp_path / "common").mkdir()
    digests = []
    for word in "old", "old", "new":
        pq.write_table(pa.table({"word": [word, "the"]}), tmp_path / "common/words")
        code = collect_code(f"{READ_WORDS}{statement}\n{CLEAN}")
        assert not code.data_files.external
        digests.append(code.state_digest)
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize(
    "source",
    [
        "WORD = dict(os.environ)['STOP_EN']\n" + CLEAN,
        "def clean(row):\n    return os.environ['STOP_EN']\n",
        "NAME = 'STOP_EN'\ndef clean(row):\n    return os.getenv(NAME)\n",
        "def clean(row):\n    return os.environ.get(f\"STOP_{'en'.upper()}\")\n",
        "def read(name):\n    return os.environ[name]\ndef clean(row):\n    return read('STOP_EN')\n",
    ],
)
def test_environment_variable_changes_digest_and_is_not_stored(monkeypatch, collect_code, source):
    dumps = []
    for index, word in enumerate(["old-word", "old-word", "new-word"]):
        monkeypatch.setenv("STOP_EN", word)
        monkeypatch.setenv("UNRELATED", str(index))
        dumps.append(collect_code(source).model_dump_json())
        assert call_clean() == word
        assert word not in dumps[-1]
    assert dumps[0] == dumps[1] != dumps[2]


def test_rotated_credential_does_not_change_digest(monkeypatch, collect_code):
    digests = set()
    for key in "first-value", "second-value":
        monkeypatch.setenv("SERVICE_API_KEY", key)
        digests.add(collect_code("WORD = {'a': 'Bearer ' + os.environ['SERVICE_API_KEY']}\n" + CLEAN).state_digest)
    assert len(digests) == 1


def test_globals_mutated_by_a_build_do_not_change_digest(collect_code):
    source = "SEEN = []\ndef clean(row):\n    SEEN.append(row)\n    return len(SEEN)\n"
    digest = collect_code(source).state_digest
    assert call_clean() == 1
    assert collect_code(source).state_digest == digest


@pytest.mark.slow
def test_digest_is_equal_across_processes(tmp_path, collect_code):
    source = r"""
import dataclasses, enum, logging
from tokenbeam.transforms.tasks.base import Task
HERE, OPAQUE, LOGGER = Path(__file__).parent, object(), logging.getLogger(__name__)
WORD = set("a bb cc d ee f g".split())
DERIVED = list(WORD), tuple(WORD), {word: len(word) for word in WORD}, {(word, 1) for word in WORD}, [str(HERE)]
PATTERN = re.compile(r"\b(?:" + "|".join(WORD) + r")\b")
class Mode(enum.Enum):
    FAST = 1
class Custom(Task):
    suffix: str = "a"
@dataclasses.dataclass
class Options:
    words: set
OPTIONS = Options(WORD)
"""
    digests = {collect_code(source + CLEAN).state_digest}
    for seed in "1", "2":
        command = [sys.executable, "-c", PRINT_DIGEST, f"{tmp_path}/job"]
        output = subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}, text=True)
        digests.add(output.strip())
    assert len(digests) == 1


@pytest.mark.slow
def test_build_detects_changed_environment_variable_in_external_module(tmp_path, monkeypatch):
    write_file(tmp_path, "rows.txt", "good\nbad\nfine\n")
    write_file(tmp_path, "common/stop_list.py", "import os\nWORDS = set(os.environ['STOP_EN'].split())\n")
    imports = f"import sys\nsys.path.insert(0, '{tmp_path}/common')\nfrom stop_list import WORDS\n"
    write_file(tmp_path, "cleaning.py", imports + "def clean(row):\n    return None if row['text'] in WORDS else row\n")
    keys = {"input.map": "cleaning:clean", "split": "none", "gates.max_row_drop": None}
    config = write_config(tmp_path, "rows.txt", keys | {"task": {"type": "encode", "max_length": 4}})
    manifests = []
    for words in "bad", "bad", "bad fine":
        monkeypatch.setenv("STOP_EN", words)
        result = run_cli("build", config)
        assert result.returncode == 0, result.stderr
        manifests.append(Dataset.open(tmp_path / "out").manifest)
    assert [manifest.rows.kept for manifest in manifests] == [2, 2, 1]
    assert manifests[0].version == manifests[1].version


def test_version_of_imported_library_is_tracked(tmp_path, collect_code):
    write_file(tmp_path, "libraries/stemming.py", "")
    write_file(tmp_path, "libraries/stemmer-0.dist-info/RECORD", "stemming.py,,\n")
    sys.path.append(f"{tmp_path}/libraries")
    digests = []
    for version in "1.0", "1.0", "2.0":
        write_file(tmp_path, "libraries/stemmer-0.dist-info/METADATA", f"Name: stemmer\nVersion: {version}\n")
        digests.append(collect_code("def clean(row):\n    import stemming\n").state_digest)
    assert digests[0] == digests[1] != digests[2]
