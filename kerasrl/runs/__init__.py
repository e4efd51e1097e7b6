"""Everything around a learning loop: the folder, checkpoints, logs, progress and evaluation."""
