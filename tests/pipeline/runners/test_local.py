import time

from apache_beam.runners.portability.fn_api_runner import worker_handlers
from apache_beam.runners.worker.data_plane import TimeBasedBufferingClosableOutputStream as TimedBuffer
from support.builds import build_rows, make_rows, read_split


def test_timed_flush_loses_no_rows(tmp_path, small_blocks, monkeypatch):
    """The flush drops elements written between sending a buffer and clearing it. The sleep widens that race."""
    clear = TimedBuffer._clear
    monkeypatch.setattr(worker_handlers, "DATA_BUFFER_TIME_LIMIT_MS", 1)
    monkeypatch.setattr(TimedBuffer, "_clear", lambda buffer: (time.sleep(0.01), clear(buffer)), raising=False)
    data = build_rows(tmp_path, make_rows(1500), {"split": "none"}, ["--direct_num_workers=2"])
    assert len(read_split(data)) == 1500
