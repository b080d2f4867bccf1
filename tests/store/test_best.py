import pytest

from tests.store.harness import RUN, crash_at, flip_a_byte, make_project, shelf, train
from trainer import CheckpointError, OptsError, load_run

#: The one weight counts the steps, and its val loss is looked up.
COUNTER = """
    def init_model(self):
        model = nn.Linear(1, 1, bias=False)
        nn.init.zeros_(model.weight)
        return model

    def gen_forward_pass_builder_fun(self, model, is_train):
        losses = self.opts["user"]["losses"]
        if is_train:
            return lambda batch: -model.weight.sum()
        return lambda batch: torch.tensor(float(losses[round(model.weight.item()) - 1]))
"""


def make_counter(*losses, mode="min", keep=1):
    make_project(
        COUNTER,
        user={"losses": list(losses)},
        input={"val": True},
        model={"optimizer_py": {"name": "torch.optim:SGD", "lr": 1}},
        epoch_iter={"num_steps": len(losses), "num_train_iteration_per_test": 1},
        output={"best": {"mode": mode}, "checkpoint_every_steps": 1, "keep_checkpoints": keep},
    )


def test_the_best_survives_a_move_and_a_resume():
    make_counter(0.5, 0.2, 0.4, 0.3)
    crash_at(3)
    RUN.rename("moved")
    result = train("output.folder=moved")
    assert result["best_step"] == 2
    assert result["metrics"]["val_loss"] == result["metrics"]["test_loss"] == pytest.approx(0.2)
    assert shelf("moved") == {"step-2", "step-4"}
    assert load_run("moved").model.weight.item() == 2


@pytest.mark.parametrize(("mode", "step"), [("min", 3), ("max", 2)])
def test_the_first_of_equals_is_the_best_and_nan_never_is(mode, step):
    make_counter("nan", 0.7, 0.1, 0.7, 0.1, mode=mode)
    assert train()["best_step"] == step


def test_a_longer_run_goes_on_from_the_last_weights_and_not_the_best():
    make_counter(0.5, 0.2, 0.4, 0.1, 0.3)
    assert train("epoch_iter.num_steps=3")["best_step"] == 2
    assert train()["best_step"] == 4
    assert shelf() == {"step-4", "step-5"}


def test_falling_back_to_an_earlier_checkpoint_finds_the_best_that_it_knew():
    make_counter(0.2, 0.5, 0.1, 0.4, keep=2)
    crash_at(4)
    assert shelf() == {"step-1", "step-2", "step-3"}
    flip_a_byte(RUN / "checkpoints/step-3/model.safetensors")
    assert train()["best_step"] == 3


def test_a_damaged_best_is_never_passed_off_with_other_weights():
    make_counter(0.2, 0.5, 0.4)
    crash_at(3)
    flip_a_byte(RUN / "checkpoints/step-1/model.safetensors")
    with pytest.raises(CheckpointError, match=r"best weights are lost.*step-1.*step-3"):
        train()
    assert not (RUN / "result.json").exists()


def test_without_its_weights_file_a_finished_run_still_gives_the_best():
    make_counter(0.5, 0.2, 0.4)
    train()
    (RUN / "model.safetensors").unlink()
    assert load_run(RUN).model.weight.item() == 2


def test_an_unknown_metric_is_named_and_does_not_block_the_corrected_command():
    make_counter(0.5, 0.2)
    with pytest.raises(OptsError, match=r"val_los.*val_loss"):
        train("output.best.metric=val_los")
    assert train()["best_step"] == 2
