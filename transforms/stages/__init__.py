"""The stages of a build, as plain functions. `elements.py` and `statistics.py` define what they exchange."""
