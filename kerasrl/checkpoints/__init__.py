"""Checkpoints: their format, which to keep and to resume from, and their remote copy."""
