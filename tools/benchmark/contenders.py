"""Trains one workload with one trainer, and prints the milliseconds that a step took."""

import functools
import logging
import sys
import tempfile

import torch
from torch.utils.data import DataLoader
from workloads import WORKLOADS, TimedLoss


def with_modmap(workload, loss, folder):
    from trainer import get_trainer, registerModuleMap

    def get_input_dataset(self, split):
        return workload.dataset() if split == "train" else None

    def gen_forward_pass_builder_fun(self, model, is_train):
        return functools.partial(loss, model)

    stages = {
        "data": get_input_dataset,
        "net": workload.model,
        "loss": gen_forward_pass_builder_fun,
    }
    registerModuleMap(stages)
    opts = {
        "input": {"input_name_py": "data"},
        "model": {"model_name_py": "net", "forward_pass_py": "loss", "optimizer_py": "adamw"},
        "epoch_iter": {"num_steps": workload.steps, "global_batch_size": workload.batch_size},
        "distributed": {"num_gpus": 0},
        "output": {"gen_output_py": "summary", "folder": folder},
    }
    get_trainer(opts).run()


def peers_pieces(workload, is_tuned):
    """Tuned is what the peers' docs advise, short of compiling or another precision."""
    model = workload.model()
    if is_tuned:
        model = model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), fused=is_tuned or None)
    return model, optimizer, DataLoader(workload.dataset(), workload.batch_size, shuffle=True)


def with_lightning(workload, loss, folder, is_tuned):
    import lightning

    logging.disable(logging.WARNING)
    model, optimizer, loader = peers_pieces(workload, is_tuned)

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            return loss(self.model, batch)

        def configure_optimizers(self):
            return optimizer

    options = {"accelerator": "cpu", "default_root_dir": folder, "barebones": is_tuned}
    lightning.Trainer(max_steps=workload.steps, **options).fit(Task(), loader)


def with_accelerate(workload, loss, folder, is_tuned):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    model, optimizer, loader = accelerator.prepare(*peers_pieces(workload, is_tuned))
    for _, batch in zip(range(workload.steps), loader, strict=False):
        optimizer.zero_grad()
        accelerator.backward(loss(model, batch))
        optimizer.step()


CONTENDERS = {
    "modmap": with_modmap,
    "Lightning": functools.partial(with_lightning, is_tuned=False),
    "Lightning, tuned": functools.partial(with_lightning, is_tuned=True),
    "Accelerate": functools.partial(with_accelerate, is_tuned=False),
    "Accelerate, tuned": functools.partial(with_accelerate, is_tuned=True),
}

if __name__ == "__main__":
    contender, workload = CONTENDERS[sys.argv[1]], WORKLOADS[sys.argv[2]]
    timed_loss = TimedLoss(workload)
    with tempfile.TemporaryDirectory() as scratch:
        contender(workload, timed_loss, scratch)
    print(f"\n{timed_loss.milliseconds()}")
