"""A Keras classifier under a distribution strategy: `python examples/keras_strategy.py DATASET`.

It trains on the TPU that `TPU_NAME` names (`local` on a TPU VM), or else on this machine's GPUs or its CPU.
"""

import os
import sys

import keras
import tensorflow as tf

from tokenbeam.dataset import Dataset

if len(sys.argv) != 2:
    sys.exit(__doc__)

if tpu := os.environ.get("TPU_NAME"):
    resolver = tf.distribute.cluster_resolver.TPUClusterResolver.connect(tpu)
    strategy = tf.distribute.TPUStrategy(resolver)
else:
    strategy = tf.distribute.MirroredStrategy()

data = Dataset.open(sys.argv[1])
batch_size = 16 * strategy.num_replicas_in_sync
train, dev = (data.tf_data(split, batch_size, keras=True) for split in ("train", "dev"))

keras.utils.set_random_seed(0)
with strategy.scope():
    specs = train.element_spec[0]
    inputs = {name: keras.Input(spec.shape[1:], dtype=spec.dtype, name=name) for name, spec in specs.items()}
    tokens = keras.layers.Embedding(data.manifest.tokenizer.vocab_size, 16)(inputs["input_ids"])
    mean = keras.layers.GlobalAveragePooling1D()(tokens, mask=inputs["input_mask"])
    model = keras.Model(inputs, keras.layers.Dense(len(data.labels))(mean))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.01), loss, metrics=["accuracy"])

model.fit(train, validation_data=dev, epochs=3, shuffle=False, verbose=2)
