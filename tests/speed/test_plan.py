"""The default plan does apply its techniques, and takes them away again."""

import signal

import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

from tests.engine.kit import assemble, labelled, train
from trainer.distributed.layout import Layout
from trainer.speed.channels_last import channels_last
from trainer.speed.copying import version_of, with_strides
from trainer.speed.plan import choose_plan

IMAGES = labelled(4, (3, 6, 6))


def convnet():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(64, 3))


def is_run_channels_last(model):
    """Whether the first convolution gets its input so, when the model is called now."""
    seen, first = [], next(each for each in model.modules() if isinstance(each, nn.Conv2d))
    hook = first.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model(IMAGES.tensors[0])
    hook.remove()
    return not seen[0].is_contiguous()


@pytest.mark.parametrize(("overrides", "is_on"), [([], True), (["runtime.speed=off"], False)])
def test_the_techniques_are_on_by_default_and_off_when_asked(monkeypatch, overrides, is_on):
    loads, layouts, load = [], {}, TensorDataset.__getitem__
    monkeypatch.setattr(TensorDataset, "__getitem__", lambda *a: loads.append(a[1]) or load(*a))
    methods = {
        "fun_per_epoch_aftRunNet": lambda self, epoch: layouts.update(
            training=is_run_channels_last(self.model)
        ),
        "export_model": lambda self: layouts.update(export=is_run_channels_last(self.model)),
    }
    options = {"model": convnet, "optimizer": "adamw", "methods": methods}
    run = train(IMAGES, "classification", *overrides, **options)
    assert layouts == {"training": is_on, "export": False}
    assert bool(run.optimizer.param_groups[0]["fused"]) == is_on
    assert (3 not in loads) == is_on


def test_kernels_that_the_user_chose_are_kept():
    chosen = {"name": "torch.optim:AdamW", "foreach": True}
    run = train(IMAGES, "classification", model=convnet, optimizer=chosen)
    assert not run.optimizer.param_groups[0]["fused"]


def test_blocks_in_a_list_run_channels_last_one_by_one():
    blocks = nn.ModuleList([convnet()])
    with channels_last(blocks):
        assert is_run_channels_last(blocks[0])


def test_a_narrow_strided_shortcut_is_kept_from_channels_last():
    model = nn.Sequential(nn.Conv2d(3, 4, 1, stride=2), nn.ReLU())
    with channels_last(model):
        assert not is_run_channels_last(model)


def test_there_are_no_loader_workers_without_spare_cores_unless_asked_for():
    def workers(device, *overrides):
        settings = assemble(IMAGES, "classification", *overrides)._settings
        return choose_plan(settings, Layout(torch.device(device), ranks_per_host=10**6)).num_workers

    assert workers("cpu") == workers("cuda") == 0
    assert workers("cpu", "input.num_workers=3", "runtime.speed=off") == 3


def test_windows_move_to_a_device_as_one_copy_of_what_they_lie_on():
    windows = torch.arange(1000)[100:200].unfold(0, 10, 1)
    assert torch.equal(with_strides(windows, torch.clone), windows)
    moved = with_strides(windows, lambda flat: flat.to("meta"))
    assert moved.untyped_storage().nbytes() == 100 * 8


def test_data_made_in_inference_mode_can_be_watched_for_changes():
    with torch.inference_mode():
        features = torch.ones(2)
    assert version_of(features) == version_of(torch.ones(2)) != version_of(torch.ones(2).add_(1))


def global_settings():
    return (
        torch.get_num_threads(),
        torch.get_default_dtype(),
        torch.get_float32_matmul_precision(),
        torch.is_grad_enabled(),
        torch.is_autocast_enabled("cpu"),
        torch.get_autocast_dtype("cpu"),
        torch.are_deterministic_algorithms_enabled(),
        torch.backends.cudnn.benchmark,
        torch.backends.mkldnn.enabled,
        torch.backends.cuda.flash_sdp_enabled(),
        torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed(),
        (torch.tensor(1e-40) * 1).item(),  # 0 if denormals are flushed.
        [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)],
    )


def test_a_run_leaves_no_global_setting_changed_even_if_it_fails():
    def failing(self, model, batch):
        raise MemoryError

    def unplanned():
        return train(IMAGES, "classification", "runtime.speed=off", model=convnet).model

    before, first = global_settings(), unplanned()
    finished = train(IMAGES, "classification", "runtime.precision=bf16", model=convnet)
    failed = assemble(IMAGES, failing, "runtime.precision=fp16", model=convnet)
    with pytest.raises(MemoryError):
        failed.run()
    assert global_settings() == before
    assert not is_run_channels_last(finished.model)
    assert not is_run_channels_last(failed.model)
    torch.testing.assert_close(unplanned().state_dict(), first.state_dict(), rtol=0, atol=0)
