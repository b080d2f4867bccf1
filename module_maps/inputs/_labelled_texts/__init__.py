"""The parts of the input `labelled_text`."""
