"""The sections of a config. `runtime/config.py` combines them with the task."""
