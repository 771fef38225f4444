import pytest
from support.builds import make_config

from tokenbeam.pipeline.config import load_config
from tokenbeam.pipeline.runners import sizing
from tokenbeam.transforms.readers.base import SourceFile

MB, GB = 10**6, 10**9
CHAT, DOCUMENTS = ({"task": {"type": task_type, "max_length": 16}} for task_type in ("chat", "causal_lm"))


def make_files(size, count=1):
    return [
        SourceFile(f"/{index}.jsonl", f"{index}.jsonl", None, size // count, "", "jsonl", None)
        for index in range(count)
    ]


@pytest.mark.parametrize(
    ("size", "cpu_count", "memory", "worker_count"),
    [
        (MB // 2, 64, 256 * GB, 1),
        (10 * MB, 2, 8 * GB, 2),
        (10 * MB, 64, 256 * GB, 4),
        (170 * MB, 64, 256 * GB, 10),
        (10 * GB, 64, 256 * GB, 64),
        (10 * GB, 64, 16 * GB, 21),
        (10 * GB, 64, GB // 2, 2),
    ],
)
def test_worker_count_depends_on_input_size_cpus_and_memory(monkeypatch, size, cpu_count, memory, worker_count):
    monkeypatch.setattr(sizing, "get_cpu_count", lambda: cpu_count)
    monkeypatch.setattr(sizing, "get_available_memory", lambda: memory)
    assert sizing.choose_worker_count(make_files(size)) == worker_count


@pytest.mark.parametrize(("file_count", "worker_count"), [(500, 2), (10_000, 1), (30_000, 2)])
def test_tiny_files_get_one_worker_unless_processes_pay(monkeypatch, file_count, worker_count):
    monkeypatch.setattr(sizing, "get_cpu_count", lambda: 2)
    assert sizing.choose_worker_count(make_files(4000 * file_count, file_count)) == worker_count


@pytest.mark.parametrize(
    ("worker_count", "files", "keys", "mode"),
    [
        (1, make_files(GB), {}, "in_memory"),
        (2, make_files(300 * MB), {}, "multi_threading"),
        (2, make_files(GB), {}, "multi_threading"),
        (3, make_files(GB), {}, "multi_processing"),
        (2, make_files(100 * MB, 30_000), {}, "multi_processing"),
        (8, make_files(300 * MB), {}, "multi_processing"),
        (3, make_files(300 * MB, 1000), {}, "multi_processing"),
        (4, make_files(10 * GB), DOCUMENTS, "multi_threading"),
        (64, make_files(10 * GB), DOCUMENTS, "multi_processing"),
        (2, make_files(30 * MB), CHAT, "multi_threading"),
        (3, make_files(30 * MB), CHAT, "multi_processing"),
        (3, make_files(3 * MB), CHAT, "multi_threading"),
    ],
)
def test_processes_are_chosen_for_gil_bound_work(tmp_path, worker_count, files, keys, mode):
    assert (
        sizing.choose_running_mode(worker_count, files, load_config(make_config(tmp_path, "in", keys), []).config)
        == mode
    )
