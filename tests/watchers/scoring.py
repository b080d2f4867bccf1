"""Scores given predictions in a real run, and works the same metrics out by their definitions."""

import itertools

import numpy as np
import torch
from torch import nn
from torch.utils.data import TensorDataset

from tests.engine.kit import sgd, train

_folders = (f"scored-{number}" for number in itertools.count())


class Echo(nn.Module):
    """Predicts its input."""

    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.zeros(()))

    def forward(self, x):
        return x + 0 * self.w


def echoing(self, model, batch):
    return {"loss": model.w * 1, "prediction": batch[0], "target": batch[1]}


def scored(prediction, target, meters, batch=4, forward=echoing, named=None, model=Echo):
    """The test metrics, without their prefix."""
    data = TensorDataset(prediction, target)
    trainer = train(
        {"train": data, "test": data},
        forward,
        f"output.meters={meters}",
        model=model,
        optimizer=sgd(0.0),
        named=named,
        folder=next(_folders),
        num_steps=1,
        global_batch_size=batch,
    )
    return {k.removeprefix("test_"): v for k, v in trainer.metrics.items() if k.startswith("test_")}


def drawn(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def area(scores, is_positive):
    """The chance that a positive sample outscores a negative one."""
    pairs = scores[is_positive][:, None] - scores[~is_positive][None]
    return float(np.mean((pairs > 0) + 0.5 * (pairs == 0))) if pairs.size else np.nan


def class_metrics(prediction, target):
    prediction, target = prediction.double().numpy(), target.numpy()
    is_multiclass = prediction.size != target.size
    if is_multiclass:
        classes = prediction.shape[1]
        logits = np.moveaxis(prediction, 1, -1).reshape(-1, classes)[target.flatten() != -100]
        labels, chosen = target[target != -100], logits.argmax(1)
        scores = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
        columns = [(scores[:, c], chosen == c, labels == c) for c in range(classes)]
        matrix = np.zeros((classes, classes), int)
        np.add.at(matrix, (labels, chosen), 1)
    else:
        width = prediction.shape[1] if prediction.ndim > 1 else 1
        pairs = zip(prediction.reshape(-1, width).T, target.reshape(-1, width).T, strict=True)
        columns = [(p[t != -100], p[t != -100] > 0, t[t != -100] > 0.5) for p, t in pairs]
        sides = False, True
        matrix = np.squeeze(
            [
                [[np.sum((true == a) & (given == b)) for b in sides] for a in sides]
                for _, given, true in columns
            ]
        )
    counts = np.array([[np.sum(g & t), g.sum(), t.sum()] for _, g, t in columns], float)
    right, given, true = counts.T
    counted = given + true > 0 if is_multiclass else np.ones(len(columns), bool)
    areas = np.array([area(scores, is_true) for scores, _, is_true in columns])
    f1 = 2 * right / np.maximum(given + true, 1)
    return {
        "precision": (right / np.maximum(given, 1))[counted].mean(),
        "recall": (right / np.maximum(true, 1))[counted].mean(),
        "f1": f1[counted].mean(),
        "f1_micro": 2 * right.sum() / (given + true).sum(),
        "f1_weighted": np.average(f1, weights=true),
        "auroc": np.nanmean(areas),
        "auroc_weighted": np.average(areas[areas >= 0], weights=true[areas >= 0]),
        "confusion_matrix": matrix,
    }


def number_metrics(prediction, target):
    prediction, target = (t.double().numpy().reshape(len(t), -1) for t in (prediction, target))
    errors = prediction - target
    return {
        "mae": np.abs(errors).mean(),
        "rmse": np.sqrt((errors**2).mean()),
        "r2": np.mean(1 - (errors**2).mean(0) / target.var(0)),
    }


def assert_metrics(found, expected, case=""):
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=1e-5, err_msg=f"{name} {case}")
