"""Runs a grid of trials side by side, each an ordinary run in a process of its own."""
