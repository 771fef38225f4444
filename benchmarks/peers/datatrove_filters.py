"""datatrove's quality filters, in one thread: `python -m benchmarks.peers.datatrove_filters FILE FILTER...`.

It prints JSON: the reason for which each document of FILE is dropped, or null, and the seconds that filtering took.
"""

import json
import sys
import time

from datatrove.data import Document
from datatrove.pipeline.filters import FineWebQualityFilter, GopherQualityFilter, GopherRepetitionFilter
from datatrove.pipeline.filters.base_filter import BaseFilter
from datatrove.utils.text import split_into_words

from benchmarks.peers import read_documents

FILTER_CLASSES = {
    "gopher_quality": GopherQualityFilter,
    "gopher_repetition": GopherRepetitionFilter,
    "fineweb_quality": FineWebQualityFilter,
}


def find_reason(document: Document, filters: list[BaseFilter]) -> str | None:
    results = (step.filter(document) for step in filters)
    return next((result[1] for result in results if result is not True), None)


def main() -> None:
    path, *names = sys.argv[1:]
    filters = [FILTER_CLASSES[name]() for name in names]
    documents = [Document(text, str(index)) for index, text in enumerate(read_documents(path))]
    split_into_words("The first call loads spaCy.")
    start = time.perf_counter()
    reasons = [find_reason(document, filters) for document in documents]
    print(json.dumps({"seconds": time.perf_counter() - start, "reasons": reasons}))


if __name__ == "__main__":
    main()
