"""The parts of the model `hf`."""
