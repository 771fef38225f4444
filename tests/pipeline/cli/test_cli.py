import json
import os
import pty
import shutil
import subprocess
import sys

import pytest
from support.builds import CHECKOUT, COMMAND, build_rows, make_rows, run_cli, write_config, write_jsonl

from tokenbeam.dataset import Dataset
from tokenbeam.pipeline.cli import run_command


@pytest.fixture
def config(tmp_path):
    return write_config(tmp_path, write_jsonl(tmp_path / "rows.jsonl", make_rows(100)))


def test_build_ignores_user_modules_named_like_packages(tmp_path, config):
    for name in "pipeline", "transforms", "dataset", "tokenizers":
        (tmp_path / f"{name}.py").write_text("raise SystemExit('a user module was imported')")
    result = run_cli(
        "build",
        config.name,
        "--json",
        "--set",
        "split=none",
        cwd=tmp_path,
        env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"},
    )
    report = json.loads(result.stdout)
    assert (result.returncode, report["status"], report["path"]) == (
        0,
        "published",
        Dataset.open(tmp_path / "out").path,
    )
    assert report["splits"]["train"]["rows"] == 100
    imported = {
        line.rpartition("|")[2].strip() for line in result.stderr.splitlines() if line.startswith("import time")
    }
    assert "apache_beam" in imported and "google.cloud.storage" not in imported
    assert not imported & {"tensorflow", "tensorflow_transform", "tensorflow_datasets", "torch", "transformers"}
    messages = "\n".join(line for line in result.stderr.splitlines() if not line.startswith("import time"))
    assert all(word in messages for word in ("truncated", "padding", "B/s", "100 read", f"Published {report['path']}"))
    assert "\x1b" not in messages
    assert "WARNING" not in messages and "Could not" not in messages


@pytest.mark.slow
def test_terminal_shows_progress_bar(config):
    master_fd, slave_fd = pty.openpty()
    process = subprocess.Popen([*COMMAND, "build", config], stderr=slave_fd, env=os.environ | {"TERM": "xterm"})
    os.close(slave_fd)
    output = b""
    with open(master_fd, "rb", buffering=0) as terminal, pytest.raises(OSError, match="Input/output"):
        while True:
            output += terminal.read(4096)
    assert process.wait() == 0
    assert "━".encode() in output
    assert b"Published" in output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "task.text=txet"], "rows.jsonl: it has no column 'txet'"),
        (["--set", "input.files=absent/*.csv"], "no file matches"),
        (["--set", "tokenizer=./absent"], "does not exist"),
        (["--set", "task.max_length=2"], "is too small"),
        (["--set", "task.carry=[label, example_id]"], "no column 'example_id'"),
        (["--jsno"], "Did you mean '--json'?"),
        (["--runner=Nonsense"], "Beam has no runner"),
        (["--set", "seed=1", "task.max_length=8"], "Write --set task.max_length=8"),
        (["--runner=FlinkRunner", "seed=1"], "Write --set seed=1"),
        (["other.yaml"], "takes one config"),
        (["--dry_run=true"], "Did you mean '--dry-run'?"),
        (["--dry_run"], "Did you mean '--dry-run'?"),
        (["--detach"], "needs a cluster"),
    ],
)
def test_invalid_config_fails_with_one_message_before_job(tmp_path, config, capsys, monkeypatch, options, message):
    __import__("transformers.models.auto.tokenization_auto")  # With it imported, the tokenizer loads in this process.
    monkeypatch.setattr("apache_beam.Pipeline.run", None)
    assert run_command(["build", str(config), "--json", *options]) == 2
    out, err = capsys.readouterr()
    assert message in err
    assert len(err.splitlines()) == 1
    assert json.loads(out)["status"] == "failed"
    assert not (tmp_path / "out").exists()


def test_error_message_escapes_control_characters(tmp_path, capsys):
    rows = [{"text": "fine", "label": "\x1b[2J[bold]"}]
    config = write_config(tmp_path, write_jsonl(tmp_path / "\x1b]0;x\x07.jsonl", rows), {"task.labels": ["a"]})
    assert run_command(["build", str(config)]) == 1
    messages = capsys.readouterr().err
    assert "\x1b" not in messages
    assert "\\x1b[2J[bold]" in messages


def test_verify_exit_status(tmp_path, capsys):
    dataset = build_rows(tmp_path, make_rows(50))
    assert run_command(["verify", str(tmp_path / "out")]) == 0
    with open(f"{dataset.path}/{dataset.manifest.shards[0].path}", "r+b") as shard:
        shard.seek(100)
        shard.write(b"\xff\xff")
    assert run_command(["verify", dataset.path]) == 1
    assert "train-00000-of-00001.tfrecord is corrupt" in capsys.readouterr().err
    assert run_command(["verify", str(tmp_path)]) == 2


@pytest.mark.parametrize("count", ["0", "many"])
def test_rejects_invalid_count(count, capsys):
    with pytest.raises(SystemExit, match="2"):
        run_command(["prune", "out", "--keep", count])
    assert f"expected an integer of at least 1, got '{count}'" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [["--help"], ["build", "--help"], ["versions", "."], ["build", "absent.yaml"]])
def test_fast_commands_import_no_large_library(arguments):
    result = run_cli(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "example" in result.stdout or "tokenbeam: " in result.stderr
    assert not any(f" {name}\n" in result.stderr for name in ("apache_beam", "transformers", "tensorflow", "pandas"))


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_builds_with_fast_engine(tmp_path, config, source):
    """pip builds and installs the package itself. The new environment imports its dependencies from this one."""
    copy, venv = tmp_path / "copy", tmp_path / "an env"
    shutil.copytree(
        CHECKOUT, copy, ignore=shutil.ignore_patterns(".*", "out", "build", "_engine", "*.egg-info", "__pycache__")
    )
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    pip = [venv / "bin/python", "-m", "pip", "--quiet"]
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path / "dist", copy], check=True)
    else:
        for command in "init -q", "add .", "-c user.name=test -c user.email=test@example.invalid commit -qm copy":
            subprocess.run(["git", *command.split()], cwd=copy, check=True)
    subprocess.run([*pip, "install", "--no-deps", next(tmp_path.glob("dist/*"), f"git+file://{copy}")], check=True)
    shutil.rmtree(copy)
    [packages] = venv.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(path for path in sys.path if path.endswith("site-packages")))
    for name in "pipeline", "transforms":
        (tmp_path / f"{name}.py").write_text("raise SystemExit('a user module was imported')")

    options = ["--direct_num_workers=2", "--direct_running_mode=multi_processing"]
    subprocess.run([venv / "bin/tokenbeam", "build", config, *options], cwd=tmp_path, check=True)
    assert Dataset.open(tmp_path / "out").manifest.tokenizer.fast_engine
    assert (packages / "tokenbeam/transforms/tokenizer/_engine/LICENSE").exists()
