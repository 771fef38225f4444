"""Decides whether a file's column writes its decimal mark as a point or as a comma."""

from dataclasses import replace

from ..config.sections import ColumnName
from .base import FileRange, ReadOptions, SourceFile
from .batch import Batch
from .formats import get_format
from .values import find_decimal_marks, has_only_scores

_SCAN_BLOCK_BYTES = 1 << 17
_MAX_SCAN_BYTES = 64 << 20


class DecimalMarkDetector:
    """Scans a file from its start, so that every worker gets the same result, whichever range it reads."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = replace(options, block_bytes=_SCAN_BLOCK_BYTES)
        self._marks: dict[tuple[SourceFile, ColumnName], set[str]] = {}

    def detect_marks(self, file: SourceFile, column: ColumnName) -> set[str]:
        """Return the marks that the first unambiguous numbers in `column` use.

        Without such a number, the result is a point if all numbers are scores like 3.800, and is otherwise empty.
        """
        if (file, column) not in self._marks:
            self._marks[file, column] = self._scan_file(file, column)
        return self._marks[file, column]

    def _scan_file(self, file: SourceFile, column: ColumnName) -> set[str]:
        scanned_bytes, reference = 0, self._options.input.map
        is_score_column = True
        for block in get_format(file).read(FileRange(file, file.size), self._options):
            batch = Batch(block.parse(), file, is_first=False)
            batch = batch.apply_map(reference) if reference else batch
            if marks := find_decimal_marks(batch, column):
                return marks
            is_score_column = is_score_column and has_only_scores(batch, column)
            scanned_bytes += block.size
            if scanned_bytes >= _MAX_SCAN_BYTES:
                break
        return {"."} if is_score_column else set()
