"""A tiny experiment whose ranks can be held at a step, and the ways to start and watch them."""

import ctypes
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from tests.forks import become_a_users_process, forks
from tests.support import MODMAP, ROOT, write

SCRIPTS = ROOT / "recipes" / "launch"
PATIENCE = 240
STEPS, HELD_STEP = 12, 7


def write_experiment(folder="."):
    """With HOLD set, each rank stops before HELD_STEP until the file that HOLD names exists."""
    write(
        f"{folder}/hold.py",
        f"""
        import os
        import time
        from pathlib import Path

        def fun_per_iter_b4RunNet(self, epoch, epoch_iter):
            if self.step == {HELD_STEP} and (go := os.environ.get("HOLD")):
                Path(f"{{go}}-{{self.rank}}.new").write_text(str(os.getpid()))
                Path(f"{{go}}-{{self.rank}}.new").rename(f"{{go}}-{{self.rank}}")
                while not Path(go).exists():
                    time.sleep(0.02)
        """,
    )
    write(
        f"{folder}/opts.yaml",
        f"""
        input: {{input_name_py: {{name: synthetic, shape: [8], train_size: 70, test_size: 9}}}}
        model:
          model_name_py: {{name: mlp, hidden: [16], dropout: 0.2}}
          forward_pass_py: classification
          optimizer_py: {{name: adamw, lr: 0.01}}
          additional_override_py: hold.py
        epoch_iter: {{num_steps: {STEPS}, global_batch_size: 16}}
        distributed: {{num_gpus: 0}}
        output: {{gen_output_py: summary, folder: run, log_every_steps: 1,
                 checkpoint_every_steps: 3}}
        """,
    )


def weights(folder="run"):
    return Path(folder, "model.safetensors").read_bytes()


def starts(folder="run"):
    """The step and the number of ranks of each start."""
    record = json.loads(Path(folder, "run.json").read_text())
    return [(start["step"], start["layout"]["ranks"]) for start in record["starts"]]


def moved_aside():
    return sorted(path.name for path in Path().glob("run.old*"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def as_rank(rank, world_size=2, **more):
    """The variables of a rank that is started by hand."""
    layout = {"RANK": rank, "LOCAL_RANK": rank}
    return {**layout, "WORLD_SIZE": world_size, "LOCAL_WORLD_SIZE": world_size, **more}


def as_task(rank, job, **more):
    """What srun documents for a task of a two-task step on one node."""
    return {
        "SLURM_JOB_ID": job,
        "SLURM_STEP_ID": 0,
        "SLURM_STEP_NODELIST": "node7",
        "SLURM_STEP_NUM_NODES": 1,
        "SLURM_STEP_NUM_TASKS": 2,
        "SLURM_PROCID": rank,
        "SLURM_LOCALID": rank,
        **more,
    }


class Process:
    """A process of the test's, with its output in a file."""

    def __init__(self, log, pid, poll):
        self._log, self.pid, self.poll = log, pid, poll

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def wait(self):
        deadline = time.monotonic() + PATIENCE
        while (status := self.poll()) is None:
            assert time.monotonic() < deadline, f"it didn't end:\n{self.output}"
            time.sleep(0.02)
        return status

    def kill(self):
        """With everything that it started, at once, as when its host loses power."""
        if self.poll() is None:
            family = _family(self.pid)
            for number in (signal.SIGSTOP, signal.SIGKILL):
                for pid in family:
                    with suppress(ProcessLookupError):
                        os.kill(pid, number)
            self.wait()


class Processes:
    def __init__(self, folder):
        self.folder, self.started = folder, []

    def rank(self, variables, *arguments):
        """`modmap run opts.yaml ARGUMENTS` in a process that needn't import torch again."""
        return self.fork(variables, _modmap, "run", "opts.yaml", *arguments)

    def fork(self, variables, function, *arguments):
        log = self._new_log()
        call = (self.folder, log, _environment(variables), function, arguments)
        child = forks.Process(target=_forked, args=call)
        child.start()
        return self._keep(Process(log, child.pid, lambda: child.exitcode))

    def command(self, variables, *command):
        log = self._new_log()
        with log.open("w") as output:
            child = subprocess.Popen(
                list(map(str, command)),
                cwd=self.folder,
                env=_environment(variables),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        return self._keep(Process(log, child.pid, child.poll))

    def until(self, is_so):
        deadline = time.monotonic() + PATIENCE
        while not (found := is_so()):
            is_alive = any(process.poll() is None for process in self.started)
            assert is_alive and time.monotonic() < deadline, self.outputs()
            time.sleep(0.02)
        return found

    def held(self, go="go"):
        """The process ids of the two ranks, once both are held and step 6 is saved."""
        marks = [self.folder / f"{go}-{rank}" for rank in (0, 1)]
        self.until(lambda: all(mark.exists() for mark in marks))
        self.until(lambda: list(self.folder.glob("*/checkpoints/step-*6")))
        return [int(mark.read_text()) for mark in marks]

    def expect(self, status, *processes):
        statuses = [process.wait() for process in processes]
        assert statuses == [status] * len(processes), f"{statuses}\n{self.outputs()}"

    def outputs(self):
        return "\n".join(f"--- {i}\n{each.output}" for i, each in enumerate(self.started))

    def close(self):
        for process in self.started:
            process.kill()

    def _new_log(self):
        log = self.folder / f"output-{len(self.started)}.log"
        log.touch()
        return log

    def _keep(self, process):
        self.started.append(process)
        return process


def enter_host_and_run(namespace, *arguments):
    """For `Processes.fork`: `modmap run` in a network namespace whose name means loopback."""
    libc, new_network, new_name = ctypes.CDLL(None), 0x40000000, 0x04000000
    with open(f"/var/run/netns/{namespace}") as network:
        assert libc.setns(network.fileno(), new_network) == 0
    assert libc.unshare(new_name) == 0
    socket.sethostname("localhost")
    _modmap("run", "opts.yaml", *arguments)


def _environment(variables):
    """None of the launchers' variables, in case the tests themselves run under one."""
    launchers = ("SLURM", "TORCHELASTIC", "MASTER_", "GLOO_", "RANK", "LOCAL_", "WORLD_", "NODE_R")
    own = {name: value for name, value in os.environ.items() if not name.startswith(launchers)}
    own |= {"OMP_NUM_THREADS": "1", "PATH": f"{Path(MODMAP).parent}:{own['PATH']}"}
    return own | {name: str(value) for name, value in variables.items()}


def _forked(folder, log, environment, function, arguments):
    import torch

    os.chdir(folder)
    become_a_users_process(environment)
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    sys.stdout.reconfigure(line_buffering=True)
    torch.set_num_threads(1)
    function(*arguments)


def _modmap(*arguments):
    from trainer.cli.main import main

    main(list(map(str, arguments)), prog_name="modmap")


def _family(pid):
    table = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True)
    pairs = [tuple(map(int, line.split())) for line in table.stdout.splitlines()]
    family = [pid]
    for member in family:
        family += [child for child, parent in pairs if parent == member]
    return family
