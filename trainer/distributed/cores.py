"""The cores that ranks, loader workers and trials share. It imports no torch."""

import os


def usable_cores() -> int:
    """A batch system gives a job only some of the host's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
