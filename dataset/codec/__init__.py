"""The `tf.train.Example` codec, and one module for each shard format."""
