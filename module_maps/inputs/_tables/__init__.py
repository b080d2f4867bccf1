"""Reads tables, and fits features to them, for the inputs `table` and `labelled_text`."""
