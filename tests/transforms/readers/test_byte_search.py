from random import Random

import numpy as np

from tokenbeam.transforms.readers.byte_search import find_bytes


def test_indices_equal_those_of_a_loop():
    random = Random(0)
    for size in range(300):
        data = bytes(random.choices(b"\n\xffa\0", [random.random() ** 3 for _ in range(4)], k=size))
        for values in b"\n", b"\n\xff":
            expected = [index for index, byte in enumerate(data) if byte in values]
            assert find_bytes(np.frombuffer(data, np.uint8), *values).tolist() == expected
