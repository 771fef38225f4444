"""A JAX loop with sharded batches that survives preemption: `python examples/jax_resume.py DATASET CHECKPOINT STEPS`.

It trains a classifier up to step STEPS. Kill it at any time, and the same command continues from the file CHECKPOINT
with the batches of an uninterrupted run, on any number of devices. With several hosts, first call
`jax.distributed.initialize()`, and keep CHECKPOINT on a shared disk.
"""

import json
import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tokenbeam.dataset import Dataset

GLOBAL_BATCH_SIZE, CHECKPOINT_INTERVAL = 16, 5

if len(sys.argv) != 4:
    sys.exit(__doc__)
dataset_path, checkpoint_path, step_count = sys.argv[1], sys.argv[2], int(sys.argv[3])

checkpoint = np.load(checkpoint_path) if os.path.exists(checkpoint_path) else None
# A resumed run opens the version that it started on, even if a later one has been published.
data = Dataset.open(str(checkpoint["version_directory"]) if checkpoint else dataset_path)
loader = data.numpy(
    "train",
    GLOBAL_BATCH_SIZE // jax.process_count(),
    epochs=None,
    process_index=jax.process_index(),
    process_count=jax.process_count(),
)
weights = np.zeros((data.manifest.tokenizer.vocab_size, len(data.labels)), np.float32)
if checkpoint:
    weights = checkpoint["weights"]
    loader.load_state_dict(json.loads(str(checkpoint["loader"])))


def compute_loss(weights, batch):
    logits = (weights[batch["input_ids"]] * batch["input_mask"][..., None]).sum(axis=1)
    losses = -jnp.take_along_axis(jax.nn.log_softmax(logits), batch["label_ids"][:, None], axis=1)[:, 0]
    return jnp.average(losses, weights=batch["is_real_example"])


@jax.jit
def train_step(weights, batch):
    loss, gradients = jax.value_and_grad(compute_loss)(weights, batch)
    return weights - 0.1 * gradients, loss


sharding = NamedSharding(Mesh(jax.devices(), "data"), PartitionSpec("data"))
for step, local_batch in zip(range(loader.state_dict()["step"] + 1, step_count + 1), loader, strict=False):
    weights, loss = train_step(weights, jax.make_array_from_process_local_data(sharding, local_batch))
    print(f"step {step} loss {loss:.6f}", flush=True)
    if step % CHECKPOINT_INTERVAL == 0 and jax.process_index() == 0:
        with open(f"{checkpoint_path}.partial", "wb") as stream:
            np.savez(stream, weights=weights, loader=json.dumps(loader.state_dict()), version_directory=data.path)
        os.replace(stream.name, checkpoint_path)
