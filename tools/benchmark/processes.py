"""Runs what is timed in processes of its own."""

import importlib
import logging
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
import traceback
from contextlib import contextmanager
from typing import NamedTuple


class Spent(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def whole_process(command, is_cold=False, **options) -> Spent:
    """`is_cold`: with empty caches of speed plans and of compiled code."""
    with tempfile.TemporaryDirectory() as caches, tempfile.TemporaryFile("w+") as output:
        cold = dict.fromkeys(("MODMAP_CACHE", "TORCHINDUCTOR_CACHE_DIR"), caches)
        environment, began = os.environ | (cold if is_cold else {}), time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), env=environment, stdout=output, stderr=output, **options
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, status
        output.seek(0)
        if status:
            raise RuntimeError(f"{command} failed:\n{output.read()[-3000:]}")
        return Spent(seconds, usage.ru_maxrss / 1024, output.read())


@contextmanager
def forker(library):
    """Gives a function that runs a job in a new fork of a process that has imported `library`.

    That spares each of a hundred timings the seconds of its imports.
    """
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    server = context.Process(target=_serve, args=(library, theirs))
    server.start()
    theirs.close()
    ours.recv()

    def run(job):
        ours.send(job)
        outcome, megabytes = ours.recv(), ours.recv()
        if isinstance(outcome, str):
            raise RuntimeError(f"{job} failed:\n{outcome}")
        return outcome, megabytes

    try:
        yield run
    finally:
        ours.send(None)
        server.join()


def _serve(library, connection):
    for name in (library, "torch._dynamo", "contenders"):
        importlib.import_module(name)
    logging.disable(logging.WARNING)
    connection.send("ready")
    while job := connection.recv():
        if not (child := os.fork()):
            os.setsid()
            multiprocessing.set_start_method("fork", force=True)  # For loader workers.
            for stream in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            try:
                connection.send(job.run())
            except BaseException:
                connection.send(traceback.format_exc())
            os._exit(0)
        _, status, usage = os.wait4(child, 0)
        subprocess.run(["kill", "-KILL", "--", f"-{child}"], capture_output=True)  # Its workers.
        if status:
            connection.send(f"it died with status {status}")
        connection.send(usage.ru_maxrss / 1024)


def spread(values):
    """Median (least-most)."""
    return f"{statistics.median(values):.3g} ({min(values):.3g}-{max(values):.3g})"
