"""Comparing the batches of `Dataset.encode` with a build's records."""


def convert_to_records(batch):
    return [dict(zip(batch, row, strict=True)) for row in zip(*(v.tolist() for v in batch.values()), strict=True)]


def assert_matches_records(batch, records, names):
    """Assert that `batch` has exactly the features `names`, with the values that they have in `records`."""
    assert sorted(batch) == sorted(names)
    assert convert_to_records(batch) == [{name: record[name] for name in names} for record in records]
