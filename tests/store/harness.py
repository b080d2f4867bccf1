"""Sets up the experiment of stages.py, and runs it here or in a process of its own."""

import json
import os
import signal
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest
from safetensors.torch import load_file

from tests.forks import become_a_users_process, forks
from trainer import RunStopped, get_trainer

RUN = Path("run")


def make_project(code="", folder=".", **sections):
    """Twelve steps, five to an epoch. `code` is added to the stages, and replaces its namesakes."""
    opts = {
        "input": {"input_name_py": "stages.py"},
        "model": {
            "model_name_py": "stages.py",
            "forward_pass_py": "stages.py",
            "optimizer_py": {"name": "adamw", "lr": 0.01},
        },
        "callbacks": ["stages.py:Disturbance"],
        "epoch_iter": {"num_steps": 12, "global_batch_size": 4},
        "output": {"folder": "run", "gen_output_py": "summary", "log_every_steps": 1},
    }
    for name, section in sections.items():
        opts[name] = opts.get(name, {}) | section if isinstance(section, dict) else section
    Path(folder).mkdir(exist_ok=True)
    stages = Path(__file__).with_name("stages.py").read_text()
    Path(folder, "stages.py").write_text(stages + "\n\n" + textwrap.dedent(code))
    Path(folder, "exp.json").write_text(json.dumps(opts))


def train(*overrides, **flags):
    return get_trainer("exp.json", overrides).run(**flags)


def disturb(number, statement, place="step"):
    Path("disturbance.json").write_text(json.dumps([place, number, statement]))


def signal_at(step, number, to_group=False):
    disturb(step, f"os.kill({0 if to_group else 'os.getpid()'}, {int(number)})")


def stop_at(step, *overrides, **flags):
    signal_at(step, signal.SIGTERM)
    with pytest.raises(RunStopped, match=f"at step {step}, with a checkpoint saved"):
        train(*overrides, **flags)


def crash_at(step, *overrides, **flags):
    disturb(step, "1 / 0")
    with pytest.raises(ZeroDivisionError):
        train(*overrides, **flags)


def weights(folder=RUN):
    tensors = load_file(Path(folder, "model.safetensors"))
    return {name: tensor.numpy().tobytes() for name, tensor in tensors.items()}


def outcome(folder=RUN):
    """All that a run ends with, bit for bit."""
    texts = [Path(folder, name).read_text() for name in ("metrics.jsonl", "result.json")]
    return weights(folder), *texts


def undisturbed(*overrides):
    train(*overrides, "output.folder=undisturbed")
    return outcome("undisturbed")


def assert_resumes_exactly(*steps):
    expected = undisturbed()
    for step in steps:
        stop_at(step)
    train()
    assert outcome() == expected


def take_notes(name):
    file = Path(f"{name}.txt")
    numbers = list(map(int, file.read_text().split())) if file.exists() else []
    file.unlink(missing_ok=True)
    return numbers


def shelf(folder=RUN):
    return {entry.name for entry in Path(folder, "checkpoints").iterdir()}


def contents(folder=RUN):
    files = (file for file in Path(folder).rglob("*") if file.is_file() and file.name != ".lock")
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def flip_a_byte(file, position=-2):
    content = bytearray(Path(file).read_bytes())
    content[position] ^= 1
    Path(file).write_bytes(content)


def cut_short(file):
    os.truncate(file, Path(file).stat().st_size // 2)


def start(*arguments, first="", log="output.txt"):
    """`modmap run exp.json` in a new process group, after the statements `first`."""
    process = forks.Process(target=_command, args=(arguments, textwrap.dedent(first), log))
    process.start()
    return process


def finish(process, log="output.txt"):
    process.join(180)
    if process.exitcode is None:
        os.killpg(process.pid, signal.SIGKILL)
        pytest.fail("the run hangs")
    return SimpleNamespace(status=process.exitcode, output=Path(log).read_text())


def command(*arguments, first=""):
    return finish(start(*arguments, first=first))


def _command(arguments, first, log):
    from trainer.cli.main import main

    os.setsid()
    become_a_users_process(dict(os.environ))
    file = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(file, 1)
    os.dup2(file, 2)
    exec(first, {"os": os, "signal": signal, "sys": sys})
    sys.argv = ["modmap", "run", "exp.json", *arguments]
    main()
