"""Tokenizes a DataFrame to TensorFlow tensors: `python examples/dataframe.py OUTPUT`."""

import sys

import pandas as pd

from tokenbeam.pipeline import build

if len(sys.argv) != 2:
    sys.exit(__doc__)

frame = pd.DataFrame({"text": ["The kettle is on.", "Is there any milk left?", "No."]})
data = build(
    {
        "input": {"files": frame},
        "tokenizer": "google-bert/bert-base-uncased",
        "task": {"type": "encode", "max_length": 10},
        "split": "none",
        "output": {"path": sys.argv[1], "shuffle": False},
    }
)
for batch in data.tf_data("train", batch_size=3, shuffle=False):
    print(batch["input_ids"])
    print(batch["input_mask"])
