"""Apart from the kit, so that a rank imports only the libraries that its jobs need."""

from unittest import mock


def without_fsync():
    """It would take a quarter of the time, and no machine crashes here."""
    return mock.patch("os.fsync", lambda descriptor: None)


def run_jobs(jobs):
    with without_fsync():
        return [job.run() for job in jobs]
