"""A resumed run continues with the global batches of an uninterrupted one."""

import copy
import itertools
import json
import pickle
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.loaders import FORMATS, PADDING, get_global_batches, get_record_ids
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from tokenbeam.dataset import ConfigError, Dataset, TokenbeamError

pytestmark = [
    pytest.mark.usefixtures("small_windows"),
    pytest.mark.filterwarnings(
        "ignore:This DataLoader will create", "ignore:os.fork", "ignore:This process", "ignore:.set_vital"
    ),
]


@pytest.fixture
def data(write_numbered_dataset):
    """Five steps of 4 in an epoch."""
    return write_numbered_dataset([11, 8])


def create_loaders(data, library, global_batch_size, host_count, **options):
    keys = ("process_index", "process_count") if library == "numpy" else ("rank", "world_size")
    load, batch_size = getattr(data, library), global_batch_size // host_count
    return [load("train", batch_size, **options, **{keys[0]: host, keys[1]: host_count}) for host in range(host_count)]


def iterate_with_workers(loader, worker_count):
    """Yields the batches of one iteration as a `DataLoader` would, without the cost of starting processes."""
    iterators = []
    for worker_index in range(worker_count):
        worker = SimpleNamespace(id=worker_index, num_workers=worker_count)
        with mock.patch("tokenbeam.dataset.loaders.pytorch.get_worker_info", return_value=worker):
            iterators.append(iter(copy.copy(loader)))
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*iterators)))


def iterate_repeatedly(create_iterator):
    return itertools.chain.from_iterable(create_iterator() for _ in itertools.count())


RUNS = st.lists(
    st.tuples(
        st.sampled_from(["numpy state", "numpy step", "torch state", "torch workers"]),
        st.sampled_from([1, 2, 3, 6]),  # Hosts.
        st.integers(1, 5),  # Workers.
        st.integers(0, 40),  # Steps before the interruption.
    ),
    min_size=2,
    max_size=4,
)


@settings(max_examples=15)
@given(
    shards=st.lists(st.integers(0, 120), max_size=3).map(lambda sizes: [*sizes, 18]),
    format_name=st.sampled_from(FORMATS),
    global_batch_size=st.sampled_from([6, 12, 18]),
    options=st.fixed_dictionaries(
        {"epochs": st.sampled_from([1, 2, None]), "shuffle": st.booleans(), "drop_remainder": st.booleans()}
    ),
    runs=RUNS,
)
@example([18], "tfrecord", 6, {"epochs": 1}, [("numpy state", 1, 1, 3), ("torch state", 2, 1, 0)] * 2)
@example([160, 7], "gzip", 6, {"epochs": 1}, [("torch workers", 2, 3, 25), ("numpy state", 3, 1, 2)] * 2)
def test_resumed_runs_give_the_global_batches_of_an_uninterrupted_run(
    write_numbered_dataset, shards, format_name, global_batch_size, options, runs
):
    data, actual, state = write_numbered_dataset(shards, format_name), [], None
    for method, host_count, worker_count, step_count in runs:
        library, resume_method = method.split()
        uses_state = resume_method == "state" and state is not None
        start_options = {} if uses_state else {"start_step": len(actual)}
        loaders = create_loaders(data, library, global_batch_size, host_count, **options, **start_options)
        batches_by_host = []
        for loader in loaders:
            if uses_state:
                loader.load_state_dict(state)
            if resume_method == "workers":
                batches = iterate_repeatedly(
                    lambda loader=loader, count=worker_count: iterate_with_workers(loader, count)
                )
            else:
                batches = iterate_repeatedly(loader.__iter__)
            batches_by_host.append(list(itertools.islice(batches, step_count)))
        actual += get_global_batches(batches_by_host)
        state = None
        if resume_method != "workers":
            [serialized_state] = {json.dumps(loader.state_dict()) for loader in loaders}
            state = json.loads(serialized_state)
            assert state["step"] == len(actual)
    uninterrupted = write_numbered_dataset([sum(shards)]).numpy(
        "train", global_batch_size, **options | {"epochs": None}
    )
    assert actual == get_record_ids(itertools.islice(uninterrupted, len(actual)))


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize(
    ("epochs", "start_step", "lengths"), [(1, 3, [2, 5]), (1, 5, [5, 5]), (1, 12, [3, 5]), (3, 7, [8, 15])]
)
def test_only_the_resumed_iteration_is_short(data, library, epochs, start_step, lengths):
    loader = getattr(data, library)("train", 4, epochs=epochs, start_step=start_step)
    assert [len(list(loader)), len(list(loader))] == lengths and len(loader) == 5 * epochs


@pytest.mark.parametrize(("is_loop_finished", "first_length"), [(False, 0), (True, 5)])
def test_state_at_the_end_of_an_epoch_resumes_where_it_was_saved(data, is_loop_finished, first_length):
    loader, resumed = data.numpy("train", 4), data.numpy("train", 4)
    list(loader if is_loop_finished else itertools.islice(loader, 5))
    resumed.load_state_dict(loader.state_dict())
    first, second = get_record_ids(resumed), get_record_ids(resumed)
    assert len(first) == first_length and (first or second) == get_record_ids(loader)


def test_set_epoch_keeps_a_resume_within_that_epoch(data):
    expected, loader, actual = (
        get_record_ids(data.numpy("train", 4, epochs=3)),
        data.numpy("train", 4, start_step=7),
        [],
    )
    for epoch in 1, 2, 0:
        loader.set_epoch(epoch)
        actual += get_record_ids(loader)
    assert actual == expected[7:] + expected[:5]


@pytest.mark.parametrize("library", ["numpy", "torch", "tf_data"])
def test_inspecting_an_infinite_loader_keeps_its_start_step(data, library):
    loader = getattr(data, library)("train", 4, epochs=None, start_step=8)
    next(iter(loader))
    assert get_record_ids(itertools.islice(loader, 4)) == get_record_ids(data.numpy("train", 4, epochs=3))[8:12]


def test_drop_remainder_omits_other_records_each_epoch(data):
    loader = data.numpy("train", 4, drop_remainder=True)
    epochs = [set(itertools.chain(*get_record_ids(loader))) for _ in range(2)]
    assert len(loader) == data.steps_per_epoch("train", 4, drop_remainder=True) == 4
    assert list(map(len, epochs)) == [16, 16] and epochs[0] != epochs[1] and PADDING not in epochs[0]
    with pytest.raises(ConfigError, match=r"leaves no batch: the split has 19 records.* size is 20"):
        data.numpy("train", 10, drop_remainder=True, process_count=2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": "other"}, r"saved with version='other', .* Open that version's directory"),
        ({"split": "dev"}, "saved with split='dev', and this loader has split='train'"),
        ({"seed": 1}, "saved with seed=1"),
        ({"shuffle": False}, "saved with shuffle=False"),
        ({"global_batch_size": 8}, "saved with global_batch_size=8, .* product of batch_size"),
        ({"drop_remainder": True}, "saved with drop_remainder=True"),
        ({"step": -1}, "step must be at least 0"),
        (None, "The state has no 'version'"),
    ],
)
def test_state_of_another_order_is_rejected(data, changes, message):
    loader = data.numpy("train", 4)
    with pytest.raises(ConfigError, match=message):
        loader.load_state_dict(loader.state_dict() | changes if changes else {})


def test_keras_rejects_a_short_first_epoch(data):
    with pytest.raises(ConfigError, match="start_step=3 requires epochs=None"):
        data.tf_data("train", 4, keras=True, start_step=3)


def test_keras_batches_are_static_and_unscaled_with_drop_remainder(data):
    dataset = data.tf_data("train", 4, keras=True, shuffle=False, drop_remainder=True)
    assert (
        dataset.element_spec[2].shape == [4] and [weights.numpy().tolist() for *_, weights in dataset] == [[1] * 4] * 4
    )


def test_iteration_continues_after_a_read_error(data):
    expected, batches = get_record_ids(data.numpy("train", 4)), iter(data.numpy("train", 4))
    with mock.patch("os.pread", side_effect=FileNotFoundError), pytest.raises(TokenbeamError, match="is missing"):
        next(batches)
    assert get_record_ids(batches) == expected


def test_released_version_resumes_on_more_hosts():
    data = Dataset.open(Path(__file__).parents[1] / "released/format-1")
    expected = get_record_ids(data.numpy("train", 4, epochs=2))
    assert get_global_batches(create_loaders(data, "numpy", 4, 2, epochs=2, start_step=3)) == expected[3:] != []


def test_dataloader_continues_with_another_worker_count(data):
    loader = pickle.loads(pickle.dumps(data.torch("train", 4, start_step=2)))
    actual = get_record_ids(DataLoader(loader, batch_size=None, num_workers=2))
    with pytest.raises(ConfigError, match="Use torchdata's StatefulDataLoader"):
        loader.state_dict()
    actual += get_record_ids(DataLoader(loader, batch_size=None, num_workers=3)) + get_record_ids(loader)
    assert actual == get_record_ids(data.numpy("train", 4, epochs=3))[2:] and loader.state_dict()["step"] == 15


@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": 0},
        {"num_workers": 2, "persistent_workers": True},
        pytest.param({"num_workers": 3}, marks=pytest.mark.slow),
        pytest.param({"num_workers": 2, "snapshot_every_n_steps": 3}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_stateful_dataloader_resumes_repeatedly(data, options):
    """It is interrupted twice in an epoch, after an epoch's last batch, and after an epoch's loop has ended."""
    actual, state = [], None
    for step_counts, host_count in ([1], 1), ([2], 2), ([2], 1), ([None, None], 1), ([None, 3], 1), ([None], 1):
        batches_by_host = []
        for dataset in create_loaders(data, "torch", 4, host_count):
            loader = StatefulDataLoader(dataset, batch_size=None, **options)
            if state:
                loader.load_state_dict(copy.deepcopy(state))
            batches_by_host.append([batch for count in step_counts for batch in itertools.islice(loader, count)])
        actual, state = actual + get_global_batches(batches_by_host), loader.state_dict()
    assert actual == get_record_ids(data.numpy("train", 4, epochs=4))


@pytest.mark.slow
def test_spawned_workers_resume_and_advance_the_epoch(data):
    dataset = data.torch("train", 4, start_step=3)
    actual = get_record_ids(DataLoader(dataset, batch_size=None, num_workers=2, multiprocessing_context="spawn"))
    assert actual + get_record_ids(dataset) == get_record_ids(data.numpy("train", 4, epochs=2))[3:]
