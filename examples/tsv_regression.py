"""Converts TSV shards to BERT's features: `python examples/tsv_regression.py "SHARDS/*.tsv" OUTPUT`.

The files have no header. Counting from 0, column 3 is a float label and column 4 the text.
"""

import sys

from tokenbeam.pipeline import build

if len(sys.argv) != 3:
    sys.exit(__doc__)

files, output_path = sys.argv[1:]
data = build(
    {
        "input": {"files": files, "header": False},
        "tokenizer": "google-bert/bert-base-uncased",
        "task": {"type": "regression", "label": 3, "text": 4, "max_length": 128},
        "output": {"path": output_path},
    }
)
for name, spec in data.tf_data("train", batch_size=32).element_spec.items():
    print(name, spec.shape, spec.dtype.name)
