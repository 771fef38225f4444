"""One version of a dataset, opened for reading."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from . import storage, versions
from .errors import ConfigError, format_suggestion, format_value, format_values
from .loaders import order
from .manifest import Manifest, Split
from .native_libraries import preload_triton

# Imported lazily, so that opening a dataset or printing a command's help does not load these libraries.
if TYPE_CHECKING:
    import grain
    import tensorflow as tf

    from .loaders.arrays import NumpyLoader
    from .loaders.naming import Names
    from .loaders.options import LoaderOptions
    from .loaders.pytorch import TorchLoader
    from .ragged import Array
    from .trainer_dataset import TrainerDataset


@dataclass(frozen=True)
class Dataset:
    """A read-only handle to one version. Publishing a later version does not affect it."""

    path: str
    """The version's directory."""
    manifest: Manifest = field(repr=False)

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        """Open a version's directory, or the latest version in a config's `output.path`."""
        directory = versions.resolve_version_directory(storage.make_absolute(path))
        return cls(directory, Manifest.read(directory))

    @property
    def labels(self) -> list[str]:
        """The label names, indexed by label id."""
        return self.manifest.labels

    def split(self, name: str) -> Split:
        splits = self.manifest.splits
        if name not in splits:
            hint = format_suggestion(name, splits)
            raise ConfigError(f"{self.path} has no split {format_value(name)}. It has {format_values(splits)}.{hint}")
        return splits[name]

    def steps_per_epoch(self, split: str, batch_size: int, *, drop_remainder: bool = False) -> int:
        """Return the number of steps that each host takes on `split`. `batch_size` is the global batch size."""
        return order.count_steps(self.split(split), batch_size, drop_remainder)

    def head(self, split: str, n: int = 5) -> dict[str, Array]:
        """Return the first `n` records of `split` as stored. A variable-length feature is an object array of arrays."""
        from .loaders import arrays

        return arrays.read_head(self.path, self.manifest, self.split(split), n)

    def numpy(
        self,
        split: str,
        batch_size: int,
        *,
        shuffle: bool | None = None,
        seed: int = 0,
        epochs: int | None = 1,
        start_step: int | None = None,
        drop_remainder: bool = False,
        names: Names = None,
        as_stored: Sequence[str] = (),
        process_index: int = 0,
        process_count: int = 1,
    ) -> NumpyLoader:
        """Return a loader of dicts of int32 and float32 arrays, which yields each record of `split` once per epoch.

        Every batch has `batch_size` rows. The padding rows of the last batch have `is_real_example` 0.
        With `names="huggingface"` and float labels, the last batch is shorter instead.

        Args:
            batch_size: Rows in each of this process's batches.
            shuffle: Whether each epoch has a new order. By default, only train is shuffled.
            seed: Determines the order, with the global batch size. It must be the same in every process.
            epochs: The number of epochs in one iteration over the loader. None repeats indefinitely.
            start_step: The global step to resume at, counted from the start of epoch 0. The first iteration ends where
                it would in an uninterrupted run.
            drop_remainder: Whether to omit an epoch's last step if its global batch would have padding rows.
            names: "huggingface", "model_garden", or a dict from stored names to new ones.
            as_stored: String features to include, which are otherwise omitted, and integer features to keep as int64.
            process_index: This process's index among `process_count`. Each gets its rows of every global batch.
        """
        from .loaders.arrays import NumpyLoader

        options = self._create_options(
            split, batch_size, shuffle, seed, epochs, start_step, drop_remainder, names, as_stored
        )
        return NumpyLoader(options, process_index, process_count)

    def torch(
        self,
        split: str,
        batch_size: int,
        *,
        shuffle: bool | None = None,
        seed: int = 0,
        epochs: int | None = 1,
        start_step: int | None = None,
        drop_remainder: bool = False,
        names: Names = None,
        as_stored: Sequence[str] = (),
        rank: int | None = None,
        world_size: int | None = None,
    ) -> TorchLoader:
        """Return an `IterableDataset` of batches of int64 and float32 tensors. See `numpy` for the arguments.

        `rank` and `world_size` default to those that `torch.distributed` has at the time of this call.
        """
        if not importlib.util.find_spec("torch"):
            raise ModuleNotFoundError("This loader needs PyTorch. Run `pip install torch`.", name="torch")
        from .loaders.pytorch import TorchLoader

        options = self._create_options(
            split, batch_size, shuffle, seed, epochs, start_step, drop_remainder, names, as_stored
        )
        return TorchLoader(options, rank, world_size)

    def tf_data(
        self,
        split: str,
        batch_size: int,
        *,
        shuffle: bool | None = None,
        seed: int = 0,
        epochs: int | None = 1,
        start_step: int | None = None,
        drop_remainder: bool = False,
        names: Names = None,
        as_stored: Sequence[str] = (),
        input_context: tf.distribute.InputContext | None = None,
        keras: bool = False,
    ) -> tf.data.Dataset:
        """Return a `tf.data.Dataset` with static shapes. See `numpy` for the other arguments.

        Args:
            input_context: From `distribute_datasets_from_function`. `batch_size` is then that of all replicas together.
            keras: Yield `(features, label, weight)`, as `Model.fit` takes them. The last batch is shorter instead of
                padded, unless `input_context` is given or a `keras.distribution` is set.
        """
        preload_triton()
        from .loaders import tf_data

        options = self._create_options(
            split, batch_size, shuffle, seed, epochs, start_step, drop_remainder, names, as_stored
        )
        return tf_data.create_dataset(options, input_context, keras)

    def grain(self, split: str, *, names: Names = None, as_stored: Sequence[str] = ()) -> grain.MapDataset:
        """Return a Grain `MapDataset` of the records of `split`, in stored order. See `numpy` for the arguments."""
        if not importlib.util.find_spec("grain"):
            raise ModuleNotFoundError("This loader needs Grain. Run `pip install grain`.", name="grain")
        from .grain_source import create_map_dataset

        return create_map_dataset(self.path, self.manifest, self.split(split), names, as_stored)

    def trainer_dataset(self, split: str, global_batch_size: int | None = None) -> TrainerDataset:
        """Return the records of `split` for Hugging Face's `Trainer`, whose `data_collator` must be its `collate`.

        Args:
            global_batch_size: For training with several processes. Padding rows then fill the split to a multiple of
                this size, so that `Trainer` repeats no record to fill an epoch's last batch.
        """
        from .trainer_dataset import TrainerDataset

        return TrainerDataset(self.path, self.manifest, self.split(split), global_batch_size)

    def locate_records(self, split: str) -> dict[str, Array]:
        """Return the `example_id`, input `file` and zero-based `row` of each record of `split`, in stored order."""
        from .source_rows import locate_records

        return locate_records(self.path, self.manifest, split, self.split(split))

    def encode(self, texts: Iterable[Any], *, names: Names = None, as_stored: Sequence[str] = ()) -> dict[str, Array]:
        """Return the model inputs that the build would have written for `texts`, as one batch of NumPy arrays.

        Each of `texts` is a text, a pair of texts, a list of words, a conversation, or a dict of columns. See `numpy`
        for the other arguments.
        """
        from .encoding import encode_inputs

        return encode_inputs(self.path, self.manifest, texts, names, as_stored)

    def _create_options(
        self,
        split_name: str,
        batch_size: int,
        shuffle: bool | None,
        seed: int,
        epochs: int | None,
        start_step: int | None,
        drop_remainder: bool,
        names: Names,
        as_stored: Sequence[str],
    ) -> LoaderOptions:
        from .loaders.options import LoaderOptions

        shuffle = split_name == "train" if shuffle is None else shuffle
        stored_names = [as_stored] if isinstance(as_stored, str) else list(as_stored)
        return LoaderOptions(
            self.path,
            self.manifest,
            self.split(split_name),
            batch_size,
            shuffle,
            seed,
            epochs,
            names,
            stored_names,
            split_name,
            start_step,
            drop_remainder,
        )
