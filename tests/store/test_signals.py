import signal
import subprocess
import time

import pytest

from tests.store.harness import (
    RUN,
    command,
    disturb,
    make_project,
    outcome,
    shelf,
    signal_at,
    start,
    take_notes,
    train,
    undisturbed,
)
from tests.support import MODMAP
from trainer import RunStopped, read_metrics


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT])
def test_a_signal_to_the_group_and_its_workers_saves_and_resumes_exactly(number):
    make_project(input={"num_workers": 2})
    signal_at(7, number, to_group=True)
    stopped = command()
    assert stopped.status == 75, stopped.output
    assert f"{number.name} at step 7" in stopped.output and "Traceback" not in stopped.output
    assert shelf() == {"step-7"}
    assert command().status == 0
    assert outcome() == undisturbed("input.num_workers=0")


def test_the_installed_command_saves_on_a_signal_from_outside():
    make_project(epoch_iter={"num_steps": 10**7})
    log = RUN / "metrics.jsonl"
    with subprocess.Popen([MODMAP, "run", "exp.json"], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not (log.exists() and log.stat().st_size):
            time.sleep(0.02)
        process.terminate()
    assert process.returncode == 75
    assert shelf() == {f"step-{read_metrics(RUN)[-1]['step']}"}


def test_a_second_ctrl_c_stops_at_once():
    make_project(output={"checkpoint_every_steps": 4})
    disturb(7, "import time\nfor _ in range(2): os.kill(0, 2); time.sleep(0.01)")
    stopped = command()
    assert stopped.status == 130 and "Traceback" not in stopped.output
    assert shelf() == {"step-4"}
    train()
    assert outcome() == undisturbed()


@pytest.mark.parametrize("split", ["val", "test"])
def test_a_signal_cuts_an_evaluation_short_and_it_is_done_again(split):
    code = """
        def get_input_dataset(self, split):
            return Noisy(split, 20 if split == "train" else 400)
    """
    make_project(code, input={"val": True}, output={"best": {}}, epoch_iter={"num_steps": 6})
    disturb(0, "os.kill(os.getpid(), 15)", place=f"{split} sample")
    with pytest.raises(RunStopped, match="with a checkpoint saved"):
        train()
    assert len(take_notes(f"loaded-{split}")) < 400
    assert not any(f"{split}_loss" in row for row in read_metrics(RUN))
    train()
    assert outcome() == undisturbed()


def test_a_signal_with_checkpoints_switched_off_is_a_failure():
    make_project(model={"additional_override_py": "no_checkpoint"})
    signal_at(3, signal.SIGTERM)
    with pytest.raises(RunStopped, match="no checkpoint") as stop:
        train()
    assert stop.value.code == 1


def test_the_run_can_go_on_at_once_while_a_killed_ones_workers_linger():
    make_project(input={"num_workers": 2}, output={"checkpoint_every_steps": 4})
    signal_at(7, signal.SIGKILL)
    process = start()
    while process.exitcode is None:  # Not join, which may wait for the workers too.
        time.sleep(0.01)
    assert train("input.num_workers=0")["step"] == 12
