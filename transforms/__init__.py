"""The stages of a build, and the readers, tokenizer and tasks that they use.

The logic is plain functions over batches. The transforms are in `ptransforms.py`, which nothing else here imports,
so a config is validated without waiting for the import of Beam.
"""
