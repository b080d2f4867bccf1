import itertools
import os
import shutil
import signal
import threading

import pytest
from safetensors.torch import load_file

from tests.store.harness import (
    RUN,
    assert_resumes_exactly,
    command,
    contents,
    crash_at,
    make_project,
    outcome,
    shelf,
    signal_at,
    stop_at,
    take_notes,
    train,
    undisturbed,
)
from trainer import TrainingError

LIMIT_FILES = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))"
LARGE = """
    def init_model(self):
        model = nn.Linear(4, 1)
        model.register_buffer("large", torch.zeros(5_000_000))
        return model

    def fun_per_iter_b4RunNet(self, epoch, epoch_iter):
        self.model.large += 1
"""


@pytest.mark.parametrize("code", ["", LARGE], ids=["small", "in the background"])
def test_a_checkpoint_that_finds_no_room_leaves_the_earlier_one(code):
    model = {} if code else {"model_name_py": {"name": "stages.py", "width": 2000}}
    make_project(code, model=model, output={"checkpoint_every_steps": 4, "keep_checkpoints": 1})
    stop_at(4)
    before = contents(RUN / "checkpoints")
    failed = command(first=LIMIT_FILES)
    assert failed.status == 1 and "Traceback" not in failed.output
    assert "step-8" in failed.output and "File too large" in failed.output
    assert contents(RUN / "checkpoints") == before
    train()
    assert outcome() == undisturbed()


def test_a_stop_whose_checkpoint_finds_no_room_does_not_claim_one():
    make_project(LARGE)
    signal_at(3, signal.SIGTERM)
    assert command(first=LIMIT_FILES).status == 1


def test_no_room_for_the_record_is_a_short_error():
    make_project()
    stop_at(4)
    before = contents()
    failed = command(first=LIMIT_FILES.replace("20000", "1000"))
    assert failed.status == 1 and "Traceback" not in failed.output and "run.json" in failed.output
    assert contents() == before


def test_killed_in_the_middle_of_a_tensor_file():
    make_project(LARGE, output={"checkpoint_every_steps": 4, "keep_checkpoints": 1})
    stop_at(4)
    fatal = "resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); signal.signal(signal.SIGXFSZ, 0)"
    assert command(first=f"{LIMIT_FILES}; {fatal}").status == -signal.SIGXFSZ
    assert shelf() == {"step-4", ".step-8.writing"}
    train()
    assert (outcome(), shelf()) == (undisturbed(), {"step-12"})


KILL_AT_SYNC_OR_RENAME = """
    import itertools

    def counted(call, count=itertools.count(1)):
        def counting(*arguments, **options):
            if next(count) == {}:
                os.kill(os.getpid(), signal.SIGKILL)
            return call(*arguments, **options)
        return counting

    os.fsync, os.rename, os.replace = map(counted, (os.fsync, os.rename, os.replace))
"""


def test_killed_at_each_sync_and_rename_from_a_resume_to_the_end():
    make_project(epoch_iter={"num_steps": 3}, output={"keep_checkpoints": 1})
    expected = undisturbed()
    stop_at(2)
    RUN.rename("stopped")
    for count in itertools.count(1):
        shutil.copytree("stopped", RUN)
        take_notes("trained")
        status = command(first=KILL_AT_SYNC_OR_RENAME.format(count)).status
        if status == 0:
            break
        assert status == -signal.SIGKILL
        train()
        assert outcome() == expected, count
        assert len(take_notes("trained")) <= 2 * 4, count
        assert not [*RUN.glob(".partial/*"), *RUN.glob("checkpoints/.*")], count
        shutil.rmtree(RUN)
    assert count > 20


@pytest.fixture
def slow_disk(monkeypatch):
    """Holds up other threads' writes until it is set."""
    is_ready, mkdir = threading.Event(), os.mkdir

    def held_up(*arguments):
        if threading.current_thread() is not threading.main_thread():
            assert is_ready.wait(60)
        mkdir(*arguments)

    monkeypatch.setattr(os, "mkdir", held_up)
    return is_ready


def test_training_goes_on_while_a_large_checkpoint_is_written_from_a_copy(slow_disk):
    class Watcher:
        def on_step(self, trainer):
            if trainer.step == 7:
                assert not (RUN / "checkpoints/step-4").exists()
                slow_disk.set()

    make_project(LARGE, output={"checkpoint_every_steps": 4, "keep_checkpoints": 3})
    train(watchers=[Watcher()])
    for step in (4, 8, 12):
        saved = load_file(RUN / f"checkpoints/step-{step}/model.safetensors")
        assert saved["large"].unique().tolist() == [step]


def test_a_run_that_fails_finishes_the_checkpoint_that_it_was_writing(slow_disk):
    class Watcher:
        def on_step(self, trainer):
            if trainer.step == 5:
                threading.Timer(0.3, slow_disk.set).start()

    make_project(LARGE, output={"checkpoint_every_steps": 4})
    crash_at(6, watchers=[Watcher()])
    assert shelf() == {"step-4"}


@pytest.mark.parametrize(("keep", "steps"), [(1, [12]), (2, [10, 12]), (3, [5, 10, 12])])
def test_the_newest_are_kept_and_the_last_step_has_one(keep, steps):
    make_project(output={"checkpoint_every_steps": 5, "keep_checkpoints": keep})
    train()
    assert shelf() == {f"step-{step}" for step in steps}


def test_checkpoints_are_saved_by_the_clock():
    make_project(output={"checkpoint_every_minutes": 1e-9})
    crash_at(4)
    assert shelf() == {"step-2", "step-3"}


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("self.model[0].weight.data[0, 0] = torch.nan", "loss is nan at step 5"),
        ("self.model[3].bias.register_hook(lambda g: g * torch.inf)", "gradient.* at step 5"),
        ("self.model[1].running_var[0] = torch.nan", "after step 5.*1.running_var holds NaN"),
        ("self.optimizer.param_groups[0]['lr'] = torch.inf", "after step 5.*weren't saved"),
    ],
)
def test_nan_is_never_saved(statement, message):
    code = f"""
        def fun_per_iter_b4RunNet(self, epoch, epoch_iter):
            if self.step == 5:
                {statement}
    """
    make_project(code, output={"checkpoint_every_steps": 1}, epoch_iter={"num_steps": 6})
    with pytest.raises(TrainingError, match=message):
        train()
    assert shelf() == {"step-4", "step-5"} and not (RUN / "model.safetensors").exists()
    tensors = [t for file in RUN.rglob("*.safetensors") for t in load_file(file).values()]
    assert tensors and all(tensor.isfinite().all() for tensor in tensors)


def test_infinity_that_the_model_was_built_with_is_saved():
    code = """
        def init_model(self):
            model = nn.Linear(4, 1)
            model.transitions = nn.Parameter(torch.tensor([0, -torch.inf]))
            return model
    """
    make_project(code)
    assert_resumes_exactly(3)
