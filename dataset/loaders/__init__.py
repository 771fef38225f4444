"""Batches for a trainer.

`order` assigns records to global steps, `schedule` selects a host's rows and steps, `layout` describes a batch, and
`naming` converts a batch to a model's inputs and targets. The other modules implement the loaders for NumPy, PyTorch
and TensorFlow.
"""
