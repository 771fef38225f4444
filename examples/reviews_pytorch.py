"""Trains a Hugging Face model on app reviews: `python examples/reviews_pytorch.py "REVIEWS/*.csv" OUTPUT`.

The files have a review in the column `content`, and its stars in `score`.
"""

import sys

import torch
from torch.utils.data import DataLoader
from transformers import BertConfig, BertForSequenceClassification

from tokenbeam.pipeline import build


def main(files: str, output_path: str) -> None:
    data = build(
        {
            "input": {"files": files},
            "tokenizer": "google-bert/bert-base-uncased",
            "task": {"type": "classification", "text": "content", "label": "score", "max_length": 160},
            "split": {"ratios": {"train": 0.8, "dev": 0.1, "test": 0.1}},
            "output": {"path": output_path},
        }
    )
    torch.manual_seed(0)
    # Small and untrained, to run anywhere. For good results, start with `from_pretrained`.
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = BertForSequenceClassification(BertConfig(num_labels=len(data.labels), **sizes))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

    train = DataLoader(data.torch("train", batch_size=16, names="huggingface"), batch_size=None, num_workers=2)
    for epoch in range(1, 4):
        total_loss = 0.0
        for batch in train:
            loss = model(**batch).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            total_loss += loss.item()
        print(f"epoch {epoch}: loss {total_loss / len(train):.3f}")

    model.eval()
    with torch.no_grad():  # A padding row's label is -100, which no prediction equals.
        dev = data.torch("dev", batch_size=16, names="huggingface")
        correct_count = sum(int((model(**batch).logits.argmax(1) == batch["labels"]).sum()) for batch in dev)
    print(f"dev: {correct_count} of {data.split('dev').records} correct")


if __name__ == "__main__":  # Where a DataLoader spawns its workers, they import this file.
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
