"""Serializes records as shown in TensorFlow's TFRecord tutorial."""

import tensorflow as tf


def serialize_example(**features: list[int]) -> bytes:
    feature = {name: tf.train.Feature(int64_list=tf.train.Int64List(value=ids)) for name, ids in features.items()}
    serialized: bytes = tf.train.Example(features=tf.train.Features(feature=feature)).SerializeToString()
    return serialized
