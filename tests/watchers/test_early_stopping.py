import pytest

from tests.engine.kit import column, logged, train, train_with_a_stop
from trainer import OptsError

#: By step. Each epoch is one step, which takes 1 from w.
LOSSES = [None, 5, 3, 4, 2, 1.9, 2.5, 3, 1, 1, 1]
DATA = {"train": column(0), "val": column(0), "test": column(0)}


def scripted(self, model, batch):
    return model.w * 1 if model.training else model.w * 0 + LOSSES[round(-model.w.item())]


def stopping(options="patience: 2"):
    return f"callbacks=[{{name: early_stopping, {options}}}]"


@pytest.mark.parametrize(
    ("options", "last_step"),
    [
        ("patience: 1", 3),
        ("patience: 2", 7),
        ("patience: 3", 10),
        ("patience: 2, min_delta: 0.5", 6),
        ("patience: 2, mode: max", 3),
    ],
)
def test_the_run_ends_when_patience_runs_out(options, last_step):
    trainer = train(DATA, scripted, "input.val=true", stopping(options), num_epochs=10)
    assert trainer.step == last_step == -trainer.model.w.item()
    assert (trainer.folder / "result.json").exists()


@pytest.mark.parametrize("stop", [5, 6, 7])
def test_the_count_goes_on_after_a_resume_and_the_best_weights_are_kept(stop):
    overrides = "input.val=true", stopping(), "output.best={metric: val_loss}"
    trainer = train_with_a_stop(stop, DATA, scripted, *overrides, num_epochs=10)
    assert (trainer.step, trainer.model.w.item()) == (7, -5)
    assert logged(trainer, "test_loss") == {7: pytest.approx(1.9)}


def test_without_a_val_split_another_metric_must_be_named():
    with pytest.raises(OptsError, match="no val split"):
        train(DATA, scripted, stopping())
    assert train(DATA, scripted, stopping("patience: 1, metric: test_loss"), num_epochs=9).step == 3


def test_a_training_metric_is_watched_even_with_no_split_to_score():
    options = stopping("patience: 2, metric: train_loss, mode: max")
    assert train(column(0), scripted, options, num_epochs=9).step == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [("metric: val_accuracy", "needs a mode"), ("metric: val_los, mode: min", "no metric")],
)
def test_a_metric_that_cannot_be_judged_is_refused(options, message):
    with pytest.raises(OptsError, match=message):
        train(DATA, scripted, "input.val=true", stopping(options))
