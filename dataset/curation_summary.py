"""What a manifest records about the benchmarks that a corpus was decontaminated against."""

from pydantic import BaseModel


class BenchmarkSummary(BaseModel):
    items: int
    """The rows of the benchmark's files."""
    short_items: int
    """Items that have fewer than `decontaminate.ngram` words in every text, and are matched whole."""
    ignored_items: int
    """Items that have too few words in every text to be matched at all."""
