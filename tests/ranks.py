"""Runs a function on several real ranks, which start in a fraction of a second.

`run()` uses the process group that it finds, so one call can hold many runs.
"""

import os
import pickle
import sys
import tempfile
import time
import traceback
from datetime import timedelta
from multiprocessing.connection import wait
from pathlib import Path

import torch
import torch.distributed as dist

from tests.forks import become_a_users_process, forks


def on_ranks(world_size, function, *arguments, timeout=300):
    """Each rank's `function(*arguments)`, in the order of the ranks, in this working directory.

    `function` must be at the top level of a module. If a rank raises, dies or hangs, all are
    ended and the test fails with the reason.
    """
    with tempfile.TemporaryDirectory(prefix="ranks-") as name:
        folder, call = Path(name), pickle.dumps((function, arguments))
        processes = [
            forks.Process(target=_rank, args=(rank, world_size, folder, dict(os.environ), call))
            for rank in range(world_size)
        ]
        for process in processes:
            process.start()
        deadline = time.monotonic() + timeout
        try:
            while running := [p.sentinel for p in processes if p.exitcode is None]:
                if any(process.exitcode for process in processes):
                    break
                assert wait(running, deadline - time.monotonic()), f"ranks hung for {timeout} s"
            codes = [process.exitcode for process in processes]
        finally:
            for process in processes:
                process.kill()
                process.join()
        errors = sorted(folder.glob("error-*"), key=lambda file: file.stat().st_mtime_ns)
        if any(codes):
            raise AssertionError("\n".join([f"exit codes {codes}", *map(Path.read_text, errors)]))
        return [pickle.loads((folder / f"result-{r}").read_bytes()) for r in range(world_size)]


def _rank(rank, world_size, folder, environment, call):
    become_a_users_process(environment)
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(world_size))
    os.environ.update(LOCAL_RANK=str(rank), LOCAL_WORLD_SIZE=str(world_size))
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    status = 0
    try:
        store = dist.FileStore(str(folder / "store"), world_size)
        patience = timedelta(seconds=120)
        dist.init_process_group("gloo", None, patience, world_size, rank, store)
        function, arguments = pickle.loads(call)
        (folder / f"result-{rank}").write_bytes(pickle.dumps(function(*arguments)))
        dist.barrier()
    except BaseException:
        (folder / f"error-{rank}").write_text(f"rank {rank}: {traceback.format_exc()}")
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # Exit handlers could wait for a rank that has gone.
