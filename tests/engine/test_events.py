"""Hooks, and the events that callbacks and algorithms hang on."""

import pytest
import torch
from torch import nn

from tests.engine.kit import assemble, column, ids, logged, loss_is_w, train, train_with_a_stop
from trainer.engine.events import EVENTS

HOOKS = {
    "fun_per_epoch_b4RunNet": "(",
    "fun_per_iter_b4RunNet": "[",
    "fun_per_iter_aftRunNet": "]",
    "fun_per_epoch_aftRunNet": ")",
}


@pytest.mark.parametrize("stop", [None, 1, 2, 3])
def test_each_hook_is_called_once_in_its_place_stopped_or_not(stop):
    calls = []

    def noting(mark):
        return lambda self, *place: calls.append((mark, *place, self.step))

    hooks = {name: noting(mark) for name, mark in HOOKS.items()}
    options = {"methods": hooks, "global_batch_size": 1, "num_epochs": 2}
    train(ids(2), **options) if stop is None else train_with_a_stop(stop, ids(2), **options)
    assert calls == [
        *[("(", 0, 0), ("[", 0, 0, 0), ("]", 0, 0, 1), ("[", 0, 1, 1), ("]", 0, 1, 2), (")", 0, 2)],
        *[("(", 1, 2), ("[", 1, 0, 2), ("]", 1, 0, 3), ("[", 1, 1, 3), ("]", 1, 1, 4), (")", 1, 4)],
    ]


def test_events_come_in_order_with_their_values():
    heard = []

    def noting(event):
        return lambda self, trainer, *values: heard.append((event, len(values)))

    watcher = type("Watcher", (), {event: noting(event) for event in EVENTS})()
    trainer = assemble({"train": ids(2), "test": ids(1)}, global_batch_size=2, batch_per_device=1)
    trainer.run(watchers=[watcher])
    assert heard == [
        *[("on_length", 1), ("on_model", 1), ("on_setup", 0), ("on_start", 0)],
        *[("on_batch", 1), ("on_loss", 2)] * 2,
        *[("on_gradients", 1), ("on_step", 0), ("on_log", 1)],
        *[("on_weights", 1), ("on_evaluation", 1), ("on_weights", 1), ("on_end", 1)],
        ("on_close", 0),
    ]


class Changes:
    def on_length(self, trainer, steps):
        return steps // 2

    def on_batch(self, trainer, batch):
        return [batch[0] * 3]

    def on_loss(self, trainer, outputs, batch):
        return {**outputs, "loss": outputs["loss"] * 5}


@pytest.mark.parametrize(("key", "w", "steps"), [("algorithms", -30, 2), ("callbacks", -4, 4)])
def test_an_algorithm_changes_training_and_a_callback_only_watches(key, w, steps):
    run = train(
        {"train": column(1), "test": column(1)},
        lambda self, model, batch: model.w * batch[0].mean(),
        f"{key}=[Changes]",
        named={"Changes": Changes},
        num_epochs=4,
    )
    assert (run.model.w.item(), run.step, run.metrics["test_loss"]) == (w, steps, w)


def test_the_model_that_an_algorithm_returns_is_the_one_trained():
    class Wraps:
        def on_model(self, trainer, model):
            return nn.ModuleList([model])

    run = train(
        ids(1),
        lambda self, model, batch: model[0].w * 1,
        "algorithms=[Wraps]",
        named={"Wraps": Wraps},
    )
    assert run.model.state_dict() == {"0.w": torch.tensor(-1.0)}


class Patience:
    """Stops at its third evaluation."""

    def __init__(self):
        self.count = 0

    def on_evaluation(self, trainer, metrics):
        self.count += 1
        trainer.checkpoint()
        if self.count == 3:
            trainer.request_stop()

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


def test_a_callback_with_state_stops_the_run_at_the_same_step_after_a_failure():
    def failing(self, model, batch):
        if self.step == 1 and model.training:
            raise MemoryError
        return model.w * 1

    splits = {"train": ids(1), "test": ids(1)}
    options = {"named": {"Patience": Patience}, "num_epochs": 10, "folder": "run"}
    with pytest.raises(MemoryError):
        train(splits, failing, "callbacks=[Patience]", **options)
    run = train(splits, loss_is_w, "callbacks=[Patience]", **options)
    assert logged(run, "test_loss") == {1: -1, 2: -2, 3: -3}


def test_a_stop_in_mid_epoch_is_logged_scored_and_final():
    def fun_per_iter_aftRunNet(self, epoch, epoch_iter):
        if self.step == 2:
            self.request_stop()

    arguments = {"train": ids(5), "test": ids(1)}, loss_is_w, "output.log_every_steps=10"
    options = {"methods": {"fun_per_iter_aftRunNet": fun_per_iter_aftRunNet}, "folder": "run"}
    run = train(*arguments, global_batch_size=1, **options)
    assert (logged(run, "train_loss"), logged(run, "test_loss")) == ({2: -1}, {2: -2})
    assert assemble(*arguments, global_batch_size=1, **options).run()["step"] == 2
