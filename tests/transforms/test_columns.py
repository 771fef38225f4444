import numpy as np
import pyarrow as pa

from tokenbeam.dataset.ragged import Ragged
from tokenbeam.transforms.columns import Columns, move_into_one


def test_move_into_one_equals_concatenate_and_empties_its_input():
    def make_part(row_count):
        rows = [[*range(row, 2 * row)] for row in range(row_count)]
        texts = pa.array([*map(str, rows)], pa.large_string())
        return Columns(ids=Ragged.from_lists(rows, np.uint16), key=np.arange(row_count), text=texts)

    for row_counts in [3], [2, 0, 5, 1]:
        parts = [*map(make_part, row_counts)]
        expected = Columns.concatenate(parts).to_arrow()
        assert move_into_one(parts).to_arrow() == expected
        assert parts == []
