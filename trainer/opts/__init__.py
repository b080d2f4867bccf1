"""Reads, merges and validates opts, and remembers where each value came from."""
