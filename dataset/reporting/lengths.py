"""Statistics over a manifest's histogram of row lengths."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from ..manifest import Split

if TYPE_CHECKING:
    from ..ragged import Array

QUANTILES = {"shortest": 0, "median": 0.5, "90%": 0.9, "99%": 0.99, "longest": 1}


def merge_length_counts(splits: Iterable[Split]) -> Counter[int]:
    return sum((Counter(split.lengths) for split in splits), Counter[int]())


def compute_quantile(lengths: Mapping[int, int], fraction: float) -> int:
    """Return the `fraction` quantile of the histogram `lengths` as its bin's lower edge, or 0 if it is empty."""
    remaining_count = fraction * sum(lengths.values())
    for length in sorted(lengths):
        if (remaining_count := remaining_count - lengths[length]) <= 1e-9:
            return length
    return 0


def compute_length_bins(lengths: "Array") -> "Array":
    """Return the lower edge of each length's bin. Bins are exact below 64, and 3% wide above."""
    import numpy as np

    shift = np.maximum(np.frexp(lengths)[1] - 6, 0)
    edges: Array = lengths >> shift << shift
    return edges


def get_bin_upper_edge(length: int) -> int:
    """Return the largest length in the bin of `length`. A bin is determined by a length's six highest bits."""
    return length | (1 << max(length.bit_length() - 6, 0)) - 1
