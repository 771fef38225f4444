"""The form in which the filters' kernels read texts."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....dataset.ragged import Array
from ...columns import view_bytes

_PADDING = bytes(128)
"""A kernel loads up to 64 bytes at a time, from any position in a text or just after it."""


@dataclass(frozen=True)
class TextRanges:
    """Texts as ranges of one padded UTF-8 buffer. Every line break is a single line feed."""

    data: Array
    starts: Array
    stops: Array

    @classmethod
    def from_arrow(cls, texts: pa.LargeStringArray) -> Self:
        rows = view_bytes(texts)
        data = b"".join([rows.values.data, _PADDING])
        if b"\r" in data:
            rows = view_bytes(pc.replace_substring(texts, "\r\n", "\n"))
            data = b"".join([rows.values.data, _PADDING])
        return cls(np.frombuffer(data, np.uint8), rows.offsets[:-1], rows.offsets[1:])

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def max_size(self) -> int:
        """The size of the longest text in bytes."""
        return int((self.stops - self.starts).max(initial=0))

    def clear_rows(self, mask: Array) -> Self:
        """Return these texts with the rows in `mask` empty, so that kernels spend no time on them."""
        return replace(self, stops=np.where(mask, self.starts, self.stops))
