"""The run folder: its record, log, weights and checkpoints."""
