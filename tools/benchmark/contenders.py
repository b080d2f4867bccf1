"""Trains one workload with one trainer and one of its settings, in this process."""

import functools
import logging
import sys
import tempfile
import time
from dataclasses import dataclass

import torch
from torch.utils.data import DataLoader
from workloads import WORKLOADS, Workload, loss

#: What each peer's docs advise. Every setting but the first has channels-last, the fused optimizer
#: and no logging.
PEER_SETTINGS = {
    "cpu": ("default", "fused", "workers", "compile"),
    "cuda": ("default", "fused", "workers", "compile", "workers+compile", "workers+graphs"),
}
LIBRARIES = {
    "modmap": "trainer.assembly.doors.trainers",
    "Lightning": "lightning",
    "Accelerate": "accelerate",
    "HF Trainer": "transformers.trainer",
}


class TimedEnough(BaseException):
    pass


@dataclass
class Job:
    """With `steps`, a whole run. Without, the timed steps of a run that would go on for long."""

    trainer: str
    setting: str
    name: str
    device: str
    precision: str
    steps: int | None = None
    _done, _began = 0, 0.0

    @property
    def workload(self) -> Workload:
        return WORKLOADS[self.name]

    @property
    def length(self):
        return self.steps or 1000 * self.workload.timed_steps

    def run(self):
        """Milliseconds a step, if it isn't a whole run."""
        with tempfile.TemporaryDirectory() as folder:
            try:
                _TRAINERS[self.trainer](self, folder)
            except TimedEnough as enough:
                return 1000 * enough.args[0] / self.workload.timed_steps
        return None

    def end_step(self):
        self._done += 1
        if not self.steps and self._done in (self.workload.warm_up_steps, self.workload.steps):
            if self.device == "cuda":
                torch.cuda.synchronize()
            if self._began:
                raise TimedEnough(time.perf_counter() - self._began)
            self._began = time.perf_counter()


def with_modmap(job, folder):
    from trainer import get_trainer, registerModuleMap

    def get_input_dataset(self, split):
        return job.workload.dataset() if split == "train" else None

    def gen_forward_pass_builder_fun(self, model, is_train):
        return functools.partial(loss, model)

    class Clock:
        def on_step(self, trainer):
            job.end_step()

    stages = {"data": get_input_dataset, "loss": gen_forward_pass_builder_fun}
    registerModuleMap({**stages, "net": {"init_model": lambda self: job.workload.model()}})
    opts = {
        "input": {"input_name_py": "data"},
        "model": {"model_name_py": "net", "forward_pass_py": "loss", "optimizer_py": "adamw"},
        "epoch_iter": {"num_steps": job.length, "global_batch_size": job.workload.batch_size},
        "distributed": {"num_gpus": int(job.device == "cuda")},
        "runtime": {"precision": job.precision},
        "output": {"gen_output_py": "summary", "folder": folder},
    }
    get_trainer(opts, [f"runtime.speed={job.setting}"]).run(watchers=[Clock()])


def peers_model(job):
    model = job.workload.model().to(job.device)
    is_tuned = job.setting != "default"
    if is_tuned:
        model = model.to(memory_format=torch.channels_last)
        torch.backends.cudnn.benchmark = True
    optimizer = torch.optim.AdamW(model.parameters(), fused=is_tuned or None)
    if "compile" in job.setting or "graphs" in job.setting:
        model = torch.compile(model, mode="reduce-overhead" if "graphs" in job.setting else None)
    return model, optimizer


def loader_options(job):
    if "workers" not in job.setting:
        return {}
    is_gpu = job.device == "cuda"
    return {"num_workers": 4 if is_gpu else 1, "persistent_workers": True, "pin_memory": is_gpu}


def peers_loader(job):
    workload = job.workload
    return DataLoader(workload.dataset(), workload.batch_size, shuffle=True, **loader_options(job))


def with_lightning(job, folder):
    import lightning

    model, optimizer = peers_model(job)

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            return loss(self.model, batch)

        def on_train_batch_end(self, *_):
            job.end_step()

        def configure_optimizers(self):
            return optimizer

    lightning.Trainer(
        max_steps=job.length,
        accelerator=job.device,
        devices=1,
        precision={"fp32": "32-true", "bf16": "bf16-mixed"}[job.precision],
        default_root_dir=folder,
        barebones=job.setting != "default",
    ).fit(Task(), peers_loader(job))


def with_accelerate(job, folder):
    from accelerate import Accelerator

    precision = job.precision.replace("fp32", "no")
    accelerator = Accelerator(cpu=job.device == "cpu", mixed_precision=precision)
    model, optimizer, loader = accelerator.prepare(*peers_model(job), peers_loader(job))
    batches = (batch for _ in range(job.length) for batch in loader)
    for _, batch in zip(range(job.length), batches, strict=False):
        optimizer.zero_grad()
        accelerator.backward(loss(model, batch))
        optimizer.step()
        job.end_step()


def with_hf_trainer(job, folder):
    from transformers import Trainer, TrainerCallback, TrainingArguments

    class Task(Trainer):
        def compute_loss(self, model, inputs, **_):
            return loss(model, inputs["pair"])

    class Clock(TrainerCallback):
        def on_step_end(self, *_, **__):
            job.end_step()

    quiet = {"disable_tqdm": True, "logging_strategy": "no", "logging_nan_inf_filter": False}
    arguments = TrainingArguments(
        folder,
        max_steps=job.length,
        per_device_train_batch_size=job.workload.batch_size,
        use_cpu=job.device == "cpu",
        bf16=job.precision == "bf16",
        max_grad_norm=0,  # Nobody else clips.
        save_strategy="no",  # It can't save a plain module with tied weights.
        remove_unused_columns=False,
        **{f"dataloader_{name}": value for name, value in loader_options(job).items()},
        **({} if job.setting == "default" else quiet),
    )
    model, optimizer = peers_model(job)
    Task(
        model,
        arguments,
        lambda samples: {"pair": torch.utils.data.default_collate(samples)},
        job.workload.dataset(),
        callbacks=[Clock()],
        optimizers=(optimizer, None),
    ).train()


_TRAINERS = {
    "modmap": with_modmap,
    "Lightning": with_lightning,
    "Accelerate": with_accelerate,
    "HF Trainer": with_hf_trainer,
}

if __name__ == "__main__":
    logging.disable(logging.WARNING)
    Job(*sys.argv[1:-1], steps=int(sys.argv[-1])).run()
