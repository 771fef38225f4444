"""Trains a Keras model from `tf_data` through XLA on four logical devices, and prints the results as JSON.

Run it in a separate process, because devices and backend are set once: `KERAS_BACKEND=jax python FILE DATASET`.
"""

import json
import os
import sys

DEVICES, BATCH_SIZE, EPOCHS = 4, 64, 3
os.environ["JAX_NUM_CPU_DEVICES"] = str(DEVICES)

import keras  # noqa: E402
import tensorflow as tf  # noqa: E402

from tokenbeam.dataset import Dataset  # noqa: E402

data = Dataset.open(sys.argv[1])
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
traces = []


class Classifier(keras.Model):
    def __init__(self):
        super().__init__()
        self.embed = keras.layers.Embedding(data.manifest.tokenizer.vocab_size, 8)
        self.classify = keras.layers.Dense(len(data.labels))

    def build(self, _=None):
        self.embed.build()
        self.classify.build((None, 8))

    def call(self, features):
        mask = keras.ops.cast(features["input_mask"], "float32")[:, :, None]
        return self.classify(keras.ops.sum(self.embed(features["input_ids"]) * mask, axis=1))

    def train_step(self, *arguments):
        traces.append("step")
        return super().train_step(*arguments)


def train_with_jax():
    keras.distribution.set_distribution(keras.distribution.DataParallel())
    model = Classifier()
    model.build()
    model.compile(keras.optimizers.Adam(0.003), loss, jit_compile=True)
    history = model.fit(data.tf_data("train", BATCH_SIZE, keras=True), epochs=EPOCHS, shuffle=False, verbose=0)
    assert model.jit_compile
    return history.history["loss"], len(model.weights[0].value.devices())


def train_with_tensorflow():
    """Uses a custom loop, because `Model.compile` turns `jit_compile` off under a strategy with several replicas."""
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * DEVICES)
    strategy = tf.distribute.MirroredStrategy(tf.config.list_logical_devices("CPU"))
    with strategy.scope():
        model, optimizer = Classifier(), keras.optimizers.Adam(0.003)
        model.build()
        optimizer.build(model.trainable_weights)

    @tf.function(jit_compile=True)
    def compute_gradients(features, label, weight):
        assert features["input_ids"].shape[0] == BATCH_SIZE // DEVICES
        with tf.GradientTape() as tape:
            value = loss(label, model(features), weight)
        return value, [tf.convert_to_tensor(gradient) for gradient in tape.gradient(value, model.trainable_weights)]

    def replica_step(batch):
        value, gradients = compute_gradients(*batch)
        optimizer.apply(gradients, model.trainable_weights)
        return value

    @tf.function
    def step(batch):
        traces.append("step")
        return strategy.reduce("sum", strategy.run(replica_step, (batch,)), axis=None)

    batches = strategy.distribute_datasets_from_function(
        lambda context: data.tf_data("train", BATCH_SIZE, input_context=context, keras=True)
    )
    epochs = [[float(step(batch)) for batch in batches] for _ in range(EPOCHS)]
    assert {len(epoch) for epoch in epochs} == {data.steps_per_epoch("train", BATCH_SIZE)}
    return [sum(epoch) / len(epoch) for epoch in epochs], strategy.num_replicas_in_sync


keras.utils.set_random_seed(0)
losses, devices = train_with_jax() if keras.backend.backend() == "jax" else train_with_tensorflow()
print(json.dumps({"losses": losses, "devices": devices, "traces": len(traces)}))
