"""sam, layer_freezing and scale_schedule."""

import copy

import pytest
import torch
from torch import nn
from torch.utils.data import IterableDataset

from tests.algorithms.kit import listed, only_the_loss, seeded, train_a_copy
from tests.engine.kit import assert_same_weights, ids, labelled, logged, loss_is_w, sgd, train
from trainer import ModmapError, OptsError


@pytest.mark.parametrize("norm", [nn.BatchNorm1d, nn.LayerNorm])
def test_sam_is_the_papers_loop(norm):
    model = seeded(lambda: nn.Sequential(nn.Linear(4, 5), norm(5), nn.Linear(5, 3)))
    data, sam = labelled(8), listed({"name": "sam", "rho": 0.5})
    sizes = {"global_batch_size": 8, "batch_per_device": 3 if norm is nn.LayerNorm else 8}
    run = train_a_copy(
        model, data, only_the_loss, sam, optimizer=sgd(0.1, momentum=0.9), num_steps=3, **sizes
    )
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.1, 0.9), []
    for _ in range(3):
        losses.append(only_the_loss(None, model, data.tensors))
        slope = torch.cat(
            [g.flatten() for g in torch.autograd.grad(losses[-1], model.parameters())]
        )
        uphill = copy.deepcopy(model)
        place = nn.utils.parameters_to_vector(model.parameters()) + 0.5 * slope / slope.norm()
        nn.utils.vector_to_parameters(place.detach(), uphill.parameters())
        only_the_loss(None, uphill, data.tensors).backward()
        for parameter, moved in zip(model.parameters(), uphill.parameters(), strict=True):
            parameter.grad = moved.grad
        optimizer.step()
    assert_same_weights(run.model, model)
    assert list(logged(run, "train_loss").values()) == pytest.approx([x.item() for x in losses])


def test_both_of_sams_passes_see_the_same_blend_and_dropout():
    seen = []

    def forward(self, model, batch):
        seen.append(nn.functional.dropout(batch[0]))
        return only_the_loss(self, model, batch)

    train(labelled(8), forward, listed("sam", "mixup"), model=lambda: nn.Linear(4, 3), num_steps=2)
    assert torch.equal(seen[0], seen[1]) and not torch.equal(seen[1], seen[2])


def test_sam_is_refused_where_its_gradient_would_be_lost():
    def by_hand(self, batches):
        self.model.w.grad = torch.ones(())
        self.update_parameters()

    def own_step(self, batches):
        self.compute_gradients(batches)
        self.optimizer.step()

    with pytest.raises(OptsError, match=r"sam can't act.*optimizer computes its own"):
        train(ids(1), loss_is_w, listed("sam"), optimizer="torch.optim:LBFGS")
    for step, reason in ((by_hand, "must use self.compute_gradients"), (own_step, "goes round")):
        with pytest.raises(ModmapError, match=reason):
            train(ids(1), loss_is_w, listed("sam"), methods={"run_training_net": step})


@pytest.mark.parametrize(("level", "updates"), [(1.0, [5, 7, 9, 10]), (0.34, [7, 10, 10, 10])])
def test_layers_freeze_from_the_first_and_the_last_never_does(level, updates):
    def four_layers():
        return nn.ModuleList(nn.ParameterList([torch.zeros(())]) for _ in range(4))

    freezing = listed({"name": "layer_freezing", "start": 4, "level": level})
    run = train(
        ids(1),
        lambda self, model, batch: sum(model.parameters()),
        freezing,
        model=four_layers,
        num_steps=10,
    )
    assert [-parameter.item() for parameter in run.model.parameters()] == updates


def rates(*overrides, data=None, **options):
    run = train(data or ids(4), loss_is_w, *overrides, global_batch_size=1, **options)
    return list(logged(run, "lr").values())


def standard(schedule, warmup=0, **options):
    return {"name": "standard", "warmup": warmup, "schedule": {"name": schedule, **options}}


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (standard("cosine", 2), standard("cosine", 2)),
        (standard("linear", 0.25), standard("linear", 2)),
        (standard("one_cycle"), standard("one_cycle")),
        (standard("step", milestones=[4, 0.75]), standard("step", milestones=[2, 6])),
        (standard("step", every=6), standard("step", every=3)),
        (standard("wsd", decay=8), standard("wsd", decay=4)),
        (standard("inverse_sqrt", timescale=4), standard("inverse_sqrt", timescale=2)),
    ],
)
def test_a_scaled_schedule_is_the_one_written_for_that_length(written, meant):
    scaled = rates(listed("scale_schedule/0.5"), update=written, num_epochs=4)
    assert scaled == rates(update=meant, num_steps=8)
    assert len(set(scaled)) > 2


def test_lengths_in_epochs_and_other_algorithms_lengths_are_scaled_too():
    update = {"name": "nesterov_step", "lr": 1, "reference_batch_size": 1, "decay_epochs": [1]}
    found = rates(listed("scale_schedule/1.5"), "optimizer=null", update=update, num_epochs=2)
    assert found == pytest.approx([1] * 6 + [0.1] * 6)
    both = listed({"name": "swa", "start": 2}, "scale_schedule/2")
    assert train(ids(1), loss_is_w, both, num_steps=4).model.w == -(6 + 8) / 2


class Stream(IterableDataset):
    def __iter__(self):
        return iter(range(3))


@pytest.mark.parametrize(
    ("data", "length", "ratio", "evaluated"),
    [
        (ids(4), {"num_epochs": 3}, "0.5", [4, 6]),
        (ids(4), {"num_epochs": 1}, "2.5", [4, 8, 10]),
        (ids(4), {"num_epochs": 1}, "1", [4]),
        (ids(4), {"num_steps": 10}, "1e-3", [1]),
        (Stream(), {"num_steps": 4}, "2", [3, 6, 8]),
    ],
)
def test_the_run_is_ratio_times_as_long(data, length, ratio, evaluated):
    splits, scaled = {"train": data, "test": ids(1)}, listed(f"scale_schedule/{ratio}")
    run = train(splits, loss_is_w, scaled, global_batch_size=1, **length)
    assert logged(run, "test_loss") == {step: -step for step in evaluated}


def test_a_length_that_cannot_be_scaled_is_refused():
    with pytest.raises(OptsError, match=r"no length: set epoch_iter\.num_steps"):
        rates(listed("scale_schedule/2"), data=Stream())
    with pytest.raises(OptsError, match="can't follow"):
        update = standard("torch.optim.lr_scheduler:StepLR", step_size=2)
        rates(listed("scale_schedule/2"), update=update)


@pytest.mark.parametrize("preset", ["0", "-1", "nan", "inf", "half", "1/2"])
def test_a_ratio_is_a_positive_number(preset):
    with pytest.raises(OptsError, match="positive number"):
        rates(listed(f"scale_schedule/{preset}"))
