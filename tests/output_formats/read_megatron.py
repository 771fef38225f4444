"""Reads shards with megatron-core, and rewrites each with its builder. Arguments: a directory, then path prefixes."""

import json
import sys

from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder

directory, *prefixes = sys.argv[1:]
for index, prefix in enumerate(prefixes):
    dataset = IndexedDataset(prefix)
    documents = [dataset[document].tolist() for document in range(len(dataset))]
    builder = IndexedDatasetBuilder(f"{directory}/{index}.bin", dataset.index.dtype)
    for document in documents:
        builder.add_document(document, [len(document)])
    builder.finalize(f"{directory}/{index}.idx")
    with open(f"{directory}/{index}.json", "w") as stream:
        json.dump({"dtype": dataset.index.dtype.__name__, "documents": documents}, stream)
