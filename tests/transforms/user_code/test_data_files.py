"""Data files of user code: they are part of the cache key and reach the workers, or the build stops."""

import base64
import subprocess
import sys

import pytest
from support.builds import make_config, run_cli, write_config
from support.readers import read_rows, write_file

from tokenbeam.dataset import ConfigError, Dataset
from tokenbeam.pipeline.config import load_config
from tokenbeam.transforms import user_code
from tokenbeam.transforms.user_code import data_files

PRELUDE = "import os\nfrom pathlib import Path\nHERE = Path(__file__).resolve().parent\n"
AT_IMPORT = PRELUDE + "WORDS = {}\ndef clean(row):\n    return {{'text': WORDS}}\n"
AT_CALL = PRELUDE + "def clean(row):\n    return {{'text': {}}}\n"
WORKER = """
import sys
from tokenbeam.transforms import user_code
user_code.UserCode.model_validate_json(sys.stdin.read()).install()
print(user_code.load_reference("cleaning:clean")({})["text"])
"""


@pytest.fixture
def load_code(tmp_path):
    write_file(tmp_path, "rows.txt", "one row\n")

    def load_module(source):
        write_file(tmp_path, "cleaning.py", source)
        return load_config(
            make_config(tmp_path, "rows.txt", {"input.map": "cleaning:clean"}), base_directory=str(tmp_path)
        ).code

    return load_module


@pytest.fixture
def apply_map(tmp_path):
    return lambda: read_rows(tmp_path / "rows.txt", "text", map="cleaning:clean").rows


@pytest.mark.parametrize("template", [AT_IMPORT, AT_CALL])
@pytest.mark.parametrize(
    ("name", "expression"),
    [
        ("words.txt", "Path(__file__).with_name('words.txt').read_text()"),
        ("words.txt", "open(os.path.join(os.path.dirname(__file__), 'words.txt')).read()"),
        ("words.txt", "(lambda name: (HERE / name).read_text())('words.txt')"),
        ("words.txt", "open('words.txt').read()"),
        ("words", "(HERE / 'words').read_text() if (HERE / 'words').exists() else ''"),
        ("lists/en.txt", "(HERE / 'lists' / f\"{'EN'.lower()}.txt\").read_text()"),
        ("lists/en.txt", "''.join(path.read_text() for path in (HERE / 'lists').iterdir())"),
        ("lists/a/en.txt", "''.join(path.read_text() for path in (HERE / 'lists').rglob('*.txt'))"),
        ("other/words.txt", "open('ROOT/other/words.txt').read()"),
    ],
)
def test_changed_file_changes_key_and_result(tmp_path, monkeypatch, load_code, apply_map, template, name, expression):
    monkeypatch.chdir(tmp_path)
    dumps = []
    for content in "old", "old", "new":
        write_file(tmp_path, name, content)
        dumps.append(load_code(template.format(expression.replace("ROOT", str(tmp_path)))).model_dump())
        assert apply_map() == [content]
    assert dumps[0] == dumps[1] != dumps[2]


@pytest.mark.parametrize("expression", ["(HERE / os.environ['NAME'])", "Path(os.environ['ROOT'], os.environ['NAME'])"])
def test_computed_path_is_tracked_at_import_and_refused_later(tmp_path, monkeypatch, load_code, apply_map, expression):
    monkeypatch.setenv("NAME", "words.txt")
    monkeypatch.setenv("ROOT", str(tmp_path))
    dumps = []
    for content in "old", "new":
        write_file(tmp_path, "words.txt", content)
        dumps.append(load_code(AT_IMPORT.format(f"{expression}.read_text()")).model_dump())
        assert apply_map() == [content]
    assert dumps[0] != dumps[1]
    catches_error = (
        f"def clean(row):\n    try:\n        {expression}.read_text()\n    except Exception:\n        pass\n"
    )
    for source in AT_CALL.format(f"{expression}.read_text()"), PRELUDE + catches_error:
        load_code(source)
        with pytest.raises(ConfigError, match=r"reads .*words\.txt, which tokenbeam cannot track"):
            apply_map()


def test_binary_file_reaches_a_worker_without_the_original(tmp_path, load_code):
    path = write_file(tmp_path, "model.bin", b"\xff\0\r\n")
    code = load_code(AT_CALL.format("(HERE / 'model.bin').read_bytes().hex()"))
    path.unlink()
    worker = subprocess.run(
        [sys.executable, "-c", WORKER], input=code.model_dump_json(), capture_output=True, text=True
    )
    assert worker.stdout == "ff000d0a\n", worker.stderr


def test_input_output_and_credentials_are_never_bundled(tmp_path, load_code):
    for name in "words.txt", ".env.txt", "api_key.txt", "out/.work/a.txt", "out/20270102T170000Z-3fa9c1d2/a.txt":
        write_file(tmp_path, name, "content")
    write_file(tmp_path, "notes.txt", "hf_" + "a" * 34)
    write_file(tmp_path, "unrelated.csv", "content")
    code = load_code(AT_CALL.format("[*HERE.rglob('*.txt'), HERE / '.env.txt', HERE / row['a'] / row['b']]"))
    assert code.data_files.bundled == {"words.txt": base64.b64encode(b"content").decode()}
    assert code.data_files.external == {}


@pytest.mark.parametrize("name", ["rows.txt", "secrets.json"])
def test_reading_an_excluded_file_stops_the_build(tmp_path, load_code, apply_map, name):
    write_file(tmp_path, "secrets.json", "{}")
    load_code(AT_CALL.format(f"(HERE / '{name}').read_text()"))
    with pytest.raises(ConfigError, match=f"reads {name}.*never copied"):
        apply_map()


def test_optional_file_may_be_absent(tmp_path, load_code, apply_map):
    body = (
        "    try:\n        return {'text': (HERE / 'extra.txt').read_text()}\n    except OSError:\n        return row\n"
    )
    source = f"{PRELUDE}def clean(row):\n{body}"
    load_code(source)
    assert apply_map() == ["one row"]
    write_file(tmp_path, "extra.txt", "extra")
    load_code(source)
    assert apply_map() == ["extra"]


@pytest.mark.parametrize("expression", ["(HERE / row['name']).exists()", "os.path.isfile(HERE / row['name'])"])
def test_existence_check_of_a_computed_name_is_refused(load_code, expression):
    with pytest.raises(ConfigError, match="computed name"):
        load_code(AT_CALL.format(expression))


def test_log_file_and_lazy_import_are_not_dependencies(tmp_path, load_code, apply_map):
    source = f"def clean(row):\n    import colorsys\n    open('{tmp_path}/log.txt', 'a').write('x')\n    return row\n"
    before = load_code(source).model_dump()
    assert apply_map() == ["one row"]
    assert load_code(source).model_dump() == before


def test_size_limit_is_checked_before_reading(tmp_path, load_code):
    with open(tmp_path / "model.bin", "wb") as stream:
        stream.truncate(data_files.MAX_BUNDLED_BYTES + 1)
    with pytest.raises(ConfigError, match=r"model\.bin .* limit of 16 MB.*absolute path"):
        load_code(AT_CALL.format("HERE / 'model.bin'"))
    code = load_code(AT_CALL.format(f"'{tmp_path}/model.bin'"))
    assert list(code.data_files.external) == [f"{tmp_path}/model.bin"]


def test_file_above_the_import_root_is_refused(tmp_path):
    write_file(tmp_path, "words.txt", "content")
    write_file(tmp_path, "code/cleaning.py", AT_CALL.format("HERE.parent / 'words.txt'"))
    with pytest.raises(ConfigError, match=r"words\.txt, which is above its directory"):
        user_code.collect_user_code(["cleaning:clean"], f"{tmp_path}/code", lambda path: False)


def test_credential_in_an_exception_is_not_recorded(tmp_path, load_code):
    load_code("def clean(row):\n    raise OSError('GET https://example.com/v1?q=1&api_key=' + 'hunter2')\n")
    (reason,) = read_rows(tmp_path / "rows.txt", "text", map="cleaning:clean").dropped_rows.values()
    assert "https://example.com/v1?q=1&*** " in reason


@pytest.mark.slow
def test_build_detects_changed_data_file(tmp_path):
    write_file(tmp_path, "rows.txt", "good\nbad\nfine\n")
    condition = "row['text'] in (HERE / 'stop.txt').read_text().split()"
    write_file(tmp_path, "cleaning.py", f"{PRELUDE}def clean(row):\n    return None if {condition} else row\n")
    keys = {"input.map": "cleaning:clean", "split": "none", "gates.max_row_drop": None}
    config = write_config(tmp_path, "rows.txt", keys | {"task": {"type": "encode", "max_length": 4}})
    manifests = []
    for words in "bad", "bad", "bad fine":
        write_file(tmp_path, "stop.txt", words)
        result = run_cli("build", config, "--direct_num_workers=2", "--direct_running_mode=multi_processing")
        assert result.returncode == 0, result.stderr
        manifests.append(Dataset.open(tmp_path / "out").manifest)
    assert [manifest.rows.kept for manifest in manifests] == [2, 2, 1]
    assert manifests[0].version == manifests[1].version
