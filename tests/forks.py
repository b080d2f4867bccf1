"""Real processes that start in a fraction of a second.

They are forked from a server that has imported torch and computed nothing, so it has no threads.
"""

import atexit
import gc
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

forks = multiprocessing.get_context("forkserver")
forks.set_forkserver_preload(
    [
        *("torch._dynamo", "torch.distributed.fsdp", "jinja2", "pytest"),
        *("trainer.assembly.graft", "trainer.cli.main", "trainer.cli.progress"),
    ]
)


def skip_fsync(descriptor):
    """It is a quarter of a tiny run's time, and only a power cut could tell that it is missing."""
    os.fstat(descriptor)


def become_a_users_process(environment):
    """The server has the environment of an earlier test, and its own way to start processes."""
    gc.freeze()  # Or the first full collection would copy all the server's memory.
    os.environ.clear()
    os.environ.update(environment)
    multiprocessing.set_start_method(None, force=True)
    os.fsync = skip_fsync


def run_command(arguments, timeout):
    """`modmap ARGUMENTS`, with the result that `subprocess.run` would give."""
    with tempfile.TemporaryDirectory(prefix="command-") as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        process = forks.Process(target=_command, args=(arguments, dict(os.environ), outputs))
        process.start()
        process.join(timeout)
        if process.exitcode is None:
            process.kill()
            process.join()
            raise subprocess.TimeoutExpired(arguments, timeout)
        printed = [file.read_text(encoding="utf-8") for file in outputs]
        return subprocess.CompletedProcess(arguments, process.exitcode, *printed)


def _command(arguments, environment, outputs):
    from trainer.cli.main import main

    become_a_users_process(environment)
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    for descriptor, path in enumerate(outputs, start=1):
        with path.open("wb") as file:
            os.dup2(file.fileno(), descriptor)
    sys.argv = ["modmap", *arguments]
    try:
        main(prog_name="modmap")
    finally:
        atexit._run_exitfuncs()  # multiprocessing leaves them out.
