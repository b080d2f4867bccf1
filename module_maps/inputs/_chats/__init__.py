"""The parts of the input `sft_dataset`."""
