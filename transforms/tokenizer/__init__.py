"""Loads, runs and exports tokenizers."""
