"""A class for each pixel, with 255 for a pixel that has none."""

import base64
import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn import metrics
from torch import nn
from torch.nn import functional

from tests.module_maps.experiments import assemble, given, train
from tests.ranks import on_ranks
from tests.support import write
from trainer import DataError, OptsError

RANDOM = torch.Generator().manual_seed(0)
IMAGES = torch.rand(7, 3, 4, 4, generator=RANDOM)
MASKS = torch.tensor([0, 1, 2, 255])[torch.randint(4, (7, 4, 4), generator=RANDOM)]
KEPT = MASKS != 255
OWN = """
    from torch.nn import functional

    def own(scores, target):
        return functional.cross_entropy(scores, target, ignore_index=255)

    def masking(scores, target):
        return functional.cross_entropy(scores.movedim(1, 3)[target < 3], target[target < 3])

    def stressing(scores, target):
        plain = functional.cross_entropy(scores, target)
        return plain + functional.cross_entropy(scores, target, ignore_index=0)

    def unlabelled(scores, target):
        return (target == 255).sum()
"""
DICE = """
    from torch import nn

    %s
    class Dice(nn.Module):
        %s
        def forward(self, scores, target):
            shares, wanted = scores.softmax(1)[:, 1], target == 1
            return 1 - 2 * (shares * wanted).sum() / (shares + wanted).sum()
"""


def model():
    torch.manual_seed(0)
    return nn.Conv2d(3, 3, 1)


def stages(loss):
    return given(model(), IMAGES, MASKS) | {"forward": {"name": "supervised", "loss": loss}}


@pytest.mark.parametrize("loss", [{"name": "cross_entropy", "ignore_index": 255}, "own.py:own"])
def test_built_in_meters_leave_out_what_the_loss_does_and_ones_own_get_the_data(loss):
    write("own.py", OWN)
    trainer = train("output.meters=[accuracy,f1,own.py:unlabelled]", **stages(loss))
    pair = MASKS[KEPT], trainer.model(IMAGES).argmax(1)[KEPT]
    assert trainer.metrics["test_accuracy"] == pytest.approx(metrics.accuracy_score(*pair))
    assert trainer.metrics["test_f1"] == pytest.approx(metrics.f1_score(*pair, average="macro"))
    assert trainer.metrics["test_unlabelled"] == (~KEPT).sum() > 0


def test_a_class_that_only_one_term_of_the_loss_leaves_out_is_scored():
    write("own.py", OWN)
    forward, masks = {"name": "supervised", "loss": "own.py:stressing"}, MASKS % 3
    trainer = train(
        "output.meters=[accuracy]", **given(model(), IMAGES, masks) | {"forward": forward}
    )
    is_right = trainer.model(IMAGES).argmax(1) == masks
    assert trainer.metrics["test_accuracy"] == pytest.approx(is_right.float().mean().item())


def test_accuracy_refuses_a_label_that_is_no_class():
    write("own.py", OWN)
    with pytest.raises(DataError, match=f"got {(~KEPT).sum()} labels that are none of"):
        train("output.meters=[accuracy]", **stages("own.py:masking"))


def stepped_by_dice():
    trainer = train(
        "epoch_iter.num_steps=1", "optimizer.lr=1", **stages("dice.py:Dice") | {"batch": 7}
    )
    return trainer.model.weight.detach()


@pytest.mark.parametrize("places", [("whole_batch = True", ""), ("", "whole_batch = True")])
def test_a_loss_that_declares_whole_batch_is_never_given_a_part(places):
    write("dice.py", DICE % places)
    with pytest.raises(OptsError, match="whole_batch"):
        assemble("epoch_iter.batch_per_device=1", **stages("dice.py:Dice")).run()


def test_two_ranks_give_such_a_loss_the_whole_batch():
    write("dice.py", DICE % ("", "whole_batch = True"))
    plain, wanted = model(), MASKS == 1
    shares = functional.softmax(plain(IMAGES), 1)[:, 1]
    (1 - 2 * shares[wanted].sum() / (shares.sum() + wanted.sum())).backward()
    for weight in on_ranks(2, stepped_by_dice):
        torch.testing.assert_close(weight, (plain.weight - plain.weight.grad).detach())


def test_the_report_has_the_confusion_of_the_pixels_and_the_worst_masks():
    write("own.py", OWN)
    chosen = train(**stages("own.py:own"), output="report").model(IMAGES).argmax(1)
    found, page = (
        json.loads(Path("run/findings.json").read_text()),
        Path("run/report.html").read_text(),
    )
    matrix = metrics.confusion_matrix(MASKS[KEPT], chosen[KEPT])
    assert found["confusion"] == [[*at, count] for at, count in np.ndenumerate(matrix) if count]
    wrong = (chosen != MASKS) & KEPT
    assert f"{wrong.sum()} pixels wrong" in page
    worst = found["masks"][0]
    assert worst["index"] == (wrong.sum((1, 2)) / KEPT.sum((1, 2))).argmax()
    assert all(picture in page for picture in worst["pictures"].values())
    shown = {
        title: np.array(Image.open(io.BytesIO(base64.b64decode(picture))))
        for title, picture in worst["pictures"].items()
    }
    assert np.allclose(shown["input"] / 255, IMAGES[worst["index"]].movedim(0, 2), atol=0.01)
    differs = (shown["true"] != shown["predicted"]).any(2)
    assert np.array_equal(differs, (chosen != MASKS)[worst["index"]])
