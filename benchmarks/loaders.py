"""Compares the loaders with common TFRecord readers: `python -m benchmarks.loaders DATASET`.

Each loader reads the train split in batches, and the median of `PASS_COUNT` passes is reported.
`tf_data` and its peer are compared twice: both in order, and both shuffling with equal buffer sizes.
`numpy` and `torch` shuffle and check CRCs, while the `tfrecord` package does neither.
Grain reads the same records from ArrayRecord files, with the fastest of several settings.
"""

import argparse
import contextlib
import importlib
import itertools
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tokenbeam.dataset import Dataset
from tokenbeam.dataset.loaders.order import WINDOW_BYTES
from tokenbeam.dataset.native_libraries import preload_triton

BATCH_SIZE = 64
PASS_COUNT = 3
HOST_COUNT = 16

Clock = Callable[[], float]
Loader = Callable[[], Iterable[Any]]


class Comparison(NamedTuple):
    label: str
    throughput: float  # Records per second.
    peer_throughput: float
    target: float  # Minimum of throughput / peer_throughput.


def compare_loaders(dataset_path: str, clock: Clock = time.perf_counter) -> list[Comparison]:
    dataset = Dataset.open(dataset_path)
    paths = [f"{dataset.path}/{shard.path}" for shard in dataset.split("train").shards]
    # One process per comparison: the tfrecord package redefines TensorFlow's protobuf messages, so they conflict.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        comparisons = [
            _compare_ordered_tf_data,
            _compare_shuffled_tf_data,
            _compare_numpy,
            _compare_torch,
            _compare_grain,
        ]
        return [pool.submit(compare, dataset, paths, clock).result() for compare in comparisons]


def _compare_ordered_tf_data(dataset: Dataset, paths: list[str], clock: Clock) -> Comparison:
    loader = dataset.tf_data("train", BATCH_SIZE, shuffle=False)
    peer_loader = _create_baseline_tf_data(dataset, paths, shuffle=False)
    return Comparison(
        "tf_data against parse_single_example",
        *_measure_throughputs(dataset, clock, lambda: loader, lambda: peer_loader),
        2,
    )


def _compare_shuffled_tf_data(dataset: Dataset, paths: list[str], clock: Clock) -> Comparison:
    loader, peer_loader = dataset.tf_data("train", BATCH_SIZE), _create_baseline_tf_data(dataset, paths, shuffle=True)
    label = "tf_data against parse_single_example, both shuffling"
    return Comparison(label, *_measure_throughputs(dataset, clock, lambda: loader, lambda: peer_loader), 2)


def _create_baseline_tf_data(dataset: Dataset, paths: list[str], shuffle: bool) -> Iterable[Any]:
    import tensorflow as tf

    spec = {
        name: tf.io.FixedLenFeature(feature.shape, feature.dtype) for name, feature in dataset.manifest.features.items()
    }
    records, split = tf.data.TFRecordDataset(paths), dataset.split("train")
    if shuffle:
        records = records.shuffle(WINDOW_BYTES * split.records // sum(shard.bytes for shard in split.shards))
    batches: Iterable[Any] = records.map(lambda record: tf.io.parse_single_example(record, spec)).batch(BATCH_SIZE)
    return batches


def _compare_numpy(dataset: Dataset, paths: list[str], clock: Clock) -> Comparison:
    import tfrecord

    def read_peer_batches() -> Iterator[dict[str, Any]]:
        records = itertools.chain.from_iterable(tfrecord.tfrecord_loader(path, None) for path in paths)
        while batch := list(itertools.islice(records, BATCH_SIZE)):
            yield {name: np.stack([record[name] for record in batch]) for name in batch[0]}

    loader = dataset.numpy("train", BATCH_SIZE)
    return Comparison(
        "numpy against the tfrecord package",
        *_measure_throughputs(dataset, clock, lambda: loader, read_peer_batches),
        5,
    )


def _compare_torch(dataset: Dataset, paths: list[str], clock: Clock) -> Comparison:
    from tfrecord.torch.dataset import TFRecordDataset
    from torch.utils.data import ChainDataset, DataLoader

    loader = DataLoader(dataset.torch("train", BATCH_SIZE), batch_size=None)
    peer_loader = DataLoader(ChainDataset([TFRecordDataset(path, None) for path in paths]), BATCH_SIZE)
    return Comparison(
        "torch against the tfrecord package",
        *_measure_throughputs(dataset, clock, lambda: loader, lambda: peer_loader),
        5,
    )


def _compare_grain(dataset: Dataset, paths: list[str], clock: Clock) -> Comparison:
    from benchmarks.peers import grain_pipeline

    loader = dataset.numpy("train", BATCH_SIZE)
    with tempfile.TemporaryDirectory() as directory:
        pipelines = grain_pipeline.create_pipelines(paths, directory, dataset.manifest.features, BATCH_SIZE)

        @contextlib.contextmanager
        def start_pipeline(name: str) -> Iterator[Loader]:
            with contextlib.closing(iter(pipelines[name])) as batches:
                next(batches)  # Starts the workers, which then run for all passes.
                yield lambda: itertools.islice(batches, len(loader))

        def measure_pipeline(name: str) -> float:
            with start_pipeline(name) as peer_loader:
                return _measure_pass_seconds(peer_loader, clock)

        fastest_name = min(pipelines, key=measure_pipeline)
        with start_pipeline(fastest_name) as peer_loader:
            throughputs = _measure_throughputs(dataset, clock, lambda: loader, peer_loader)
    return Comparison(f"numpy against Grain on ArrayRecord ({fastest_name})", *throughputs, 2)


def measure_resume_seconds(dataset_path: str, library: str) -> float:
    """Returns the longest time from opening the dataset to a resumed loader's first batch, over several steps.

    It runs in a new process, after `library`'s framework has been imported as a trainer would have.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure_resumes, dataset_path, library).result()


def _measure_resumes(dataset_path: str, library: str) -> float:
    if library == "tf_data":
        preload_triton()
    importlib.import_module({"tf_data": "tensorflow"}.get(library, library))
    step_count, durations = Dataset.open(dataset_path).steps_per_epoch("train", BATCH_SIZE), []
    for start_step in 1, step_count // 2, step_count - 1, 1000 * step_count + step_count // 3:
        start = time.perf_counter()
        next(iter(getattr(Dataset.open(dataset_path), library)("train", BATCH_SIZE, start_step=start_step)))
        durations.append(time.perf_counter() - start)
    return max(durations)


def measure_host_read_ratio(dataset_path: str, library: str) -> float:
    """Returns the most bytes that one of `HOST_COUNT` hosts reads in an epoch, over its fraction of the split's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        byte_counts = pool.submit(_count_host_bytes, dataset_path, library).result()
    return (
        max(byte_counts) * HOST_COUNT / sum(shard.bytes for shard in Dataset.open(dataset_path).split("train").shards)
    )


def _count_host_bytes(dataset_path: str, library: str) -> list[int]:
    """Returns the bytes that each host's process reads, as Linux counts them, which includes the indexes."""
    dataset = Dataset.open(dataset_path)

    def create_loader(host: int) -> Iterable[Any]:
        if library == "numpy":
            return dataset.numpy("train", BATCH_SIZE, process_index=host, process_count=HOST_COUNT)
        import tensorflow as tf

        context = tf.distribute.InputContext(HOST_COUNT, host, HOST_COUNT)
        loader: Iterable[Any] = dataset.tf_data("train", BATCH_SIZE * HOST_COUNT, input_context=context)
        return loader

    def get_read_bytes() -> int:
        return int(Path("/proc/self/io").read_text().split()[1])

    byte_counts = []
    for host in 0, *range(HOST_COUNT):  # The first pass also reads the modules that are imported.
        start = get_read_bytes()
        for _ in create_loader(host):
            pass
        byte_counts.append(get_read_bytes() - start)
    return byte_counts[1:]


def _measure_throughputs(dataset: Dataset, clock: Clock, loader: Loader, peer_loader: Loader) -> tuple[float, float]:
    # Passes are interleaved so that transient load affects both loaders.
    passes = [
        (_measure_pass_seconds(loader, clock), _measure_pass_seconds(peer_loader, clock)) for _ in range(PASS_COUNT)
    ]
    throughput, peer_throughput = (
        dataset.split("train").records / statistics.median(seconds) for seconds in zip(*passes, strict=True)
    )
    return throughput, peer_throughput


def _measure_pass_seconds(loader: Loader, clock: Clock) -> float:
    start = clock()
    for _ in loader():
        pass
    return clock() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="an uncompressed dataset whose features have fixed shapes")
    for label, throughput, peer_throughput, target in compare_loaders(parser.parse_args().dataset):
        ratio = throughput / peer_throughput
        print(f"{label}: {throughput:,.0f} and {peer_throughput:,.0f} records/s, {ratio:.1f}× (target {target}×)")
