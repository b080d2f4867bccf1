"""The program of a rank that `run()` launched. It leaves its outcome in the launch's folder."""

import importlib
import logging
import os
import pickle
import shutil
import signal
import sys
import threading
import time
import traceback
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any


def main(folder: Path, agent: int, first_rank: int, world_size: int) -> None:
    threading.Thread(target=_end_with, args=(agent, folder), daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # During set-up: no traceback from each rank.
    local_rank = int(os.environ["LOCAL_RANK"])
    _join_the_other_hosts(first_rank + local_rank, world_size)
    job = pickle.loads((folder / "job").read_bytes())
    sys.path.insert(0, str(Path(__file__).parents[2]))
    # Both packages before the user's folders, which may shadow them.
    importlib.import_module("module_maps")
    from trainer.errors import LaunchError, ModmapError, RunStopped

    sys.path[:], sys.argv[:] = job["path"], job["argv"]
    failure: BaseException
    try:
        result = _run(job)
    except (ModmapError, RunStopped) as error:
        failure = error
    except KeyboardInterrupt:
        failure = RunStopped("Interrupted.", is_saved=False)
    except (Exception, SystemExit):
        failure = LaunchError(
            f"rank {os.environ['RANK']} failed:\n{traceback.format_exc().rstrip()}"
        )
    else:
        if local_rank == 0:
            _leave(folder, "result", result)
        return
    _leave(folder, f"error-{local_rank}", (time.time(), failure))
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(getattr(failure, "exit_status", 1))  # Exit handlers could wait for dead ranks.


def _leave(folder: Path, name: str, outcome: Any) -> None:
    partial = folder / f"partial-{name}"
    partial.write_bytes(pickle.dumps(outcome))
    partial.rename(folder / f"outcome-{name}")


def _run(job: dict[str, Any]) -> Any:
    from trainer.assembly.jobs import unpack_trainer
    from trainer.cli.display import show_log

    arguments = pickle.loads(job["arguments"])
    show_log(logging.INFO if arguments["watchers"] else logging.WARNING)
    trainer = unpack_trainer(job)
    with ExitStack() as displays:
        for watcher in arguments["watchers"]:
            if isinstance(watcher, AbstractContextManager):
                displays.enter_context(watcher)
        return trainer.run(**arguments)


def _join_the_other_hosts(rank: int, world_size: int) -> None:
    """The agent knows only this host, so it numbers the ranks as if there were no others."""
    env = os.environ
    if world_size > int(env["WORLD_SIZE"]):
        env.update(RANK=str(rank), WORLD_SIZE=str(world_size), TORCHELASTIC_USE_AGENT_STORE="False")
        env.update(MASTER_ADDR=env["MODMAP_MASTER_ADDR"], MASTER_PORT=env["MODMAP_MASTER_PORT"])


def _end_with(agent: int, folder: Path) -> None:
    """A rank must not outlive a launcher that was killed, and keep the run folder locked."""
    while os.getppid() == agent:
        time.sleep(0.05)
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
