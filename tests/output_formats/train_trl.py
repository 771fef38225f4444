"""Takes one step of `SFTTrainer` on each Parquet version, and computes the loss of its documents one at a time.

Arguments: a JSON file that maps each version's directory to its documents, and a directory for the results.
"""

import json
import sys
from pathlib import Path

import torch
from datasets import load_dataset
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM
from trl import SFTConfig, SFTTrainer


def compute_separate_loss(model, documents):
    losses = []
    for document in documents:
        ids = torch.tensor(document["input_ids"])
        token_losses = torch.nn.functional.cross_entropy(model(ids[None]).logits[0, :-1], ids[1:], reduction="none")
        losses.append(token_losses[torch.tensor(document.get("loss_mask", [1] * len(ids)))[1:] == 1])
    return torch.cat(losses).mean().item()


documents_path, directory = map(Path, sys.argv[1:])
results = []
for version_directory, documents in json.loads(documents_path.read_text()).items():
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(f"{version_directory}/tokenizer")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    # Large weights make the loss depend strongly on what each token attends to.
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), initializer_range=1.0, **sizes))
    with torch.no_grad():
        expected = compute_separate_loss(model, documents)
    arguments = SFTConfig(str(directory / "model"), max_steps=1, use_cpu=True, bf16=False, save_strategy="no")
    dataset = load_dataset(version_directory, cache_dir=str(directory / "cache"))
    trainer = SFTTrainer(model, arguments, train_dataset=dataset["train"], processing_class=tokenizer)
    results.append([trainer.train().training_loss, expected])
(directory / "losses.json").write_text(json.dumps(results))
