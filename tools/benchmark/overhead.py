"""What each callback, meter and algorithm adds to a step."""

import itertools
import os
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import torch

from trainer import as_meter, get_trainer, registry

_CNN = {
    "input": {"input_name_py": {"name": "synthetic", "shape": [1, 28, 28], "train_size": 12800}},
    "model": {
        "model_name_py": f"{Path(__file__).parent}/workloads.py:cnn",
        "forward_pass_py": "classification",
        "optimizer_py": "adamw",
    },
    "epoch_iter": {"global_batch_size": 128},
    "distributed": {"num_gpus": 0},
    "output": {"gen_output_py": "summary"},
}
_RESNET = ["model={name: resnet, blocks: [1, 1], width: 16}"]
_GPT = ["model=gpt", "forward=language_model", "input.task=tokens", "input.shape=[64]"]
#: The algorithms that can't act on the CNN, and the model that they are timed on instead.
OTHER_MODELS = {
    "stochastic_depth": ("ResNet", _RESNET),
    "progressive_resizing": ("ResNet", _RESNET),
    "seq_length_warmup": ("GPT", [*_GPT, "epoch_iter.global_batch_size=12"]),
}
#: For an algorithm that has no default.
PRESETS = {"scale_schedule": "scale_schedule/0.5"}
_WARM_UP = 10


class Clock:
    def __init__(self):
        self.times = []

    def on_step(self, trainer):
        self.times.append(time.perf_counter())

    def milliseconds(self):
        """For each stretch of ten steps, which has one logged step in it."""
        return [100 * (b - a) for a, b in itertools.pairwise(self.times[_WARM_UP - 1 :: 10])]


class KernelClock(Clock):
    """Splits the time of the steps into torch's kernels, which are the arithmetic, and the rest."""

    def on_step(self, trainer):
        if trainer.step == _WARM_UP:
            self._profile = torch.profiler.profile()
            self._profile.start()
        super().on_step(trainer)
        if trainer.step == trainer.planned_steps:
            self._profile.stop()

    def milliseconds_outside_kernels(self):
        kernels = [each for each in self._profile.key_averages() if each.key.startswith("aten::")]
        inside = sum(each.self_cpu_time_total for each in kernels) / 1000
        steady = self.times[_WARM_UP - 1 :]
        return (1000 * (steady[-1] - steady[0]) - inside) / (len(steady) - 1)


def timed(clock, steps, *overrides):
    offline = {"WANDB_MODE": "offline", "WANDB_SILENT": "true", "WANDB_ERROR_REPORTING": "false"}
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, offline):
        own = [f"epoch_iter.num_steps={_WARM_UP + steps}", f"output.folder={folder}"]
        get_trainer(_CNN, [*own, "input.val=true", *overrides]).run(watchers=[clock])
    return clock


def callbacks(repeats=5):
    """The profiler is timed after its few recorded steps."""
    names = {name: name for name in registry.list_callbacks()}
    lists = {None: "", **names, "profiler": "{name: profiler, skip: 0}"}
    times = {name: [] for name in lists}
    for name in [*lists] * repeats:
        times[name] += timed(Clock(), 30, f"callbacks=[{lists[name]}]").milliseconds()
    plain = statistics.median(times.pop(None))
    for name, own in times.items():
        yield (
            name,
            "CNN",
            f"{statistics.median(own):.1f}",
            _share(statistics.median(own) - plain, plain),
        )


def meters(batches=79):
    """A meter works only in evaluation: this is its time for each batch of 128, in 10,000."""
    plain = statistics.median(timed(Clock(), 30).milliseconds())
    scores, labels = torch.randn(128, 10), torch.randint(10, (128,))
    for name in registry.list_metrics():
        target = torch.randn(128, 10) if name in ("mae", "rmse", "r2") else labels
        outputs = {"prediction": scores, "target": target, "loss": scores.mean(), "weight": 128}
        for _ in ("warm-up", "timed"):
            meter, began = as_meter(registry.get_metric(name)()), time.perf_counter()
            for _ in range(batches):
                meter.update(outputs)
            meter.compute()
        yield name, "CNN", "", _share(1000 * (time.perf_counter() - began) / batches, plain)


def algorithms():
    plain = {}
    for name in registry.list_algorithms():
        label, model = OTHER_MODELS.get(name, ("CNN", []))
        if label not in plain:
            plain[label] = _step_and_outside(*model)
            yield "no algorithm", label, f"{plain[label][0]:.1f}", ""
        step, outside = _step_and_outside(*model, f"algorithms=[{PRESETS.get(name, name)}]")
        yield name, label, f"{step:.1f}", _share(outside - plain[label][1], plain[label][0])


def _step_and_outside(*overrides):
    step = statistics.mean(timed(Clock(), 60, *overrides).milliseconds())
    return step, timed(KernelClock(), 30, *overrides).milliseconds_outside_kernels()


def _share(added, step):
    return f"{added / step:+.1%}"


MEASUREMENTS = {"callbacks": callbacks, "meters": meters, "algorithms": algorithms}
