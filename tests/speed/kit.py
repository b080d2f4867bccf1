"""Small experiments that the speed plan's techniques act on, and what a run says of them."""

import json

import torch
from torch import nn

from tests.engine.kit import labelled, sgd
from trainer import read_metrics
from trainer.speed import comparing, trials, tuner
from trainer.speed.rewrites import REWRITES
from trainer.speed.tracing import LeftOutError

IMAGES = labelled(22, (1, 6, 6))
ROWS = labelled(22)
OPTIONS = {"optimizer": sgd(0.05, momentum=0.9), "global_batch_size": 4, "num_steps": 8}


def given(**techniques):
    return f"runtime.speed={json.dumps(techniques)}"


def everything(**changes):
    """Compiling is left to the few tests that can afford it."""
    rules = ("resident_data", "fused_optimizer", "channels_last", "keep_freed_memory", "cuda_graph")
    return given(**{**dict.fromkeys(rules, True), "rewrites": list(REWRITES), **changes})


OFF, AUTO, EVERYTHING = "runtime.speed=off", "runtime.speed=auto", everything()


def hurry(patch, least_gain):
    def too_dear(*_):
        raise LeftOutError("the run can't repay it")

    patch(tuner, "_SHORTEST_RUN", 0)
    patch(tuner, "STEPS_BEFORE_TRIALS", 3)
    patch(trials.Budget, "check_tracing", lambda *_: None)
    patch(trials.Budget, "check_compiling", too_dear)
    patch(trials, "_LEAST_GAIN", least_gain)
    patch(comparing, "_SECONDS_EACH", 0)
    patch(comparing, "_LEAST_ROUNDS", 1)


class ConvNet(nn.Module):
    """With a forward of its own, which only a trace can see into."""

    def __init__(self, dropout=0.0):
        super().__init__()
        self.first, self.norm = nn.Conv2d(1, 12, 3, bias=False), nn.BatchNorm2d(12)
        self.dropout, self.head = nn.Dropout(dropout), nn.Linear(48, 3)

    def features(self, images):
        return nn.functional.max_pool2d(self.norm(self.first(images)).relu(), 2)

    def forward(self, images):
        return self.head(self.dropout(self.features(images).view(len(images), -1)))


def cross_entropy(self, model, batch):
    return nn.functional.cross_entropy(model(batch[0]), batch[1])


def notes(run):
    return json.loads((run.folder / "speed.json").read_text())


def used(run):
    return {name for name, entry in notes(run).items() if entry["used"]}


def why_not(run, technique):
    entry = notes(run)[technique]
    assert not entry["used"], entry
    return entry["reason"]


def assert_same_run(run, expected, tolerance=0.0):
    """The weights, the buffers and each row of the log."""
    close = {"rtol": tolerance, "atol": tolerance}
    torch.testing.assert_close(run.model.state_dict(), expected.model.state_dict(), **close)
    torch.testing.assert_close(_numbers(run), _numbers(expected), **close)


def _numbers(run):
    rows = read_metrics(run.folder)
    return [{k: v for k, v in row.items() if not isinstance(v, str)} for row in rows]
