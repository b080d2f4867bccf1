"""Puts a built-in module into a small experiment that suits it."""

import copy
import os
import signal
import struct
from pathlib import Path

import torch
from safetensors.torch import load_file

from tests.images.kit import write_photos
from tests.language_models import kit as language_models
from tests.pretrained import kit as pretrained
from tests.support import ROOT
from tests.tables import kit as tables
from trainer import RunStopped, get_trainer
from trainer.opts.settings import LIST_PATHS, STAGE_PATHS

STEPS = 7
#: For the modules that have no default.
_PRESETS = {"scale_schedule": "scale_schedule/1.5"}


def experiments(data):
    """Small experiments of each sort. Their files are written in the folder `data`."""
    _write_data(data)
    sizes = {"train_size": 21, "val_size": 5, "test_size": 7, "num_classes": 3}
    images = {"name": "synthetic", "shape": [1, 8, 8], **sizes}
    vectors = {"name": "synthetic", "shape": [6], **sizes}
    idx = {"name": "idx_images", "folder": str(data), "flip": True, "shift": 1}
    text = {"name": "text", "path": str(data / "text.txt"), "context": 16}
    own, mlp = f"{ROOT}/tests/built_ins/image_model.py:Images", {"name": "mlp", "hidden": [8, 8]}
    gpt = {"name": "gpt", "layers": 2, "heads": 2, "width": 8}
    combinations = [
        (images, own, "classification"),
        (idx, own, "classification"),
        (text, gpt, "language_model"),
        ({**vectors, "task": "regression"}, mlp, "supervised"),
        (vectors, mlp, {"name": "supervised", "loss": "cross_entropy"}),
        ({**vectors, "task": "pairs"}, mlp, "info_nce"),
        (idx, {"name": "dcgan", "latent": 4, "width": 8}, "adversarial"),
        (images, {"name": "convnet", "channels": [4]}, "classification"),
        (images, {"name": "resnet", "blocks": [1, 1], "width": 8}, "classification"),
        (_photos(data), mlp, "classification"),
        (f"{__file__}:Ragged", gpt | {"vocab_size": 5, "context": 9}, "language_model"),
        (*pretrained.conformance(data), "classification"),
        *language_models.conformance(data),
        (tables.conformance(data), mlp, "tabular"),
    ]
    return [_opts(*each) for each in combinations]


class Ragged(torch.utils.data.Dataset):
    def __len__(self):
        return 28

    def __getitem__(self, index):
        ids = (torch.arange(3 + index % 7) + index) % 5
        return ids[:-1], ids[1:]


def _photos(data):
    write_photos(data / "photos")
    options = {"folder": str(data / "photos"), "cache": str(data / "decoded"), "flip": True}
    return {"name": "image_folder", "size": 4, "resize": 6, **options}


def _opts(data, model, forward):
    return {
        "input": {"input_name_py": data, "val": 0.2},
        "model": {
            "model_name_py": model,
            "forward_pass_py": forward,
            # Not Adam, which would blow the rounding of a gradient near 0 up to a whole step.
            "optimizer_py": {"name": "sgd", "lr": 0.05, "momentum": 0.9},
            "parameter_update_py": {"name": "standard", "warmup": 2, "clip_norm": 1.0},
        },
        "epoch_iter": {
            "num_steps": STEPS,
            "global_batch_size": 8,
            "num_train_iteration_per_test": 2,
        },
        "distributed": {"num_gpus": 0},
        "output": {"gen_output_py": "summary", "log_every_steps": 1},
    }


def _write_data(folder):
    random = torch.Generator().manual_seed(0)
    for split, count in (("train", 27), ("t10k", 7)):
        pixels = torch.randint(256, (count, 8, 8), generator=random, dtype=torch.uint8)
        labels = bytes(index % 3 for index in range(count))
        header = struct.pack(">IIII", 0x803, count, 8, 8)
        (folder / f"{split}-images-idx3-ubyte").write_bytes(header + pixels.numpy().tobytes())
        (folder / f"{split}-labels-idx1-ubyte").write_bytes(
            struct.pack(">II", 0x801, count) + labels
        )
    (folder / "text.txt").write_text("the quick brown fox jumps over a lazy dog\n" * 12)


def with_module(opts, kind, name):
    """`opts` with the module in the place where its kind goes, or None if they have no place."""
    opts = copy.deepcopy(opts)
    model, data = opts["model"], opts["input"]["input_name_py"]
    if kind in LIST_PATHS:
        holder = opts["output"] if kind == "meter" else opts
        holder.setdefault(LIST_PATHS[kind][-1], []).append(_PRESETS.get(name, name))
    elif kind == "schedule":
        model["parameter_update_py"]["schedule"] = name
    elif kind == "loss":
        model["forward_pass_py"] = {"name": "supervised", "loss": name}
    elif kind == "collator":
        if not isinstance(data, str):
            return None
        opts["input"]["input_name_py"] = {"name": data, "collate": name}
    elif not names(opts, kind, name):
        section, key = STAGE_PATHS[kind]
        opts[section][key] = name
        if kind == "update" and name != "standard":
            model["optimizer_py"] = None
    return opts


def names(opts, kind, name):
    section, key = STAGE_PATHS.get(kind, ("model", ""))
    named = opts[section].get(key)
    return name == (named["name"] if isinstance(named, dict) else named)


class SignalAt:
    def __init__(self, step):
        self.step = step

    def on_step(self, trainer):
        if trainer.step == self.step:
            os.kill(os.getpid(), signal.SIGTERM)


def train(opts, folder, *overrides, stop_at=()):
    """The final weights and metrics, after being stopped by a signal at each of `stop_at`."""
    overrides = [f"output.folder={folder}", *overrides]
    for step in stop_at:
        try:
            get_trainer(opts, overrides).run(watchers=[SignalAt(step)])
        except RunStopped:
            continue
        raise AssertionError(f"the run didn't stop at step {step}")
    metrics = get_trainer(opts, overrides).run()["metrics"]
    scores = {k: v for k, v in metrics.items() if k.startswith(("train_", "val_", "test_", "lr"))}
    return load_file(Path(folder, "model.safetensors")), scores
