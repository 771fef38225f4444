"""The `chat` task: from messages to token ids with a loss mask."""
