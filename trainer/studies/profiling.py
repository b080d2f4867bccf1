"""Where the time of an experiment's step goes, from a few steps in a scratch folder."""

import json
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from trainer.assembly.doors.trainers import get_trainer
from trainer.base import BaseTrainer
from trainer.errors import OptsError
from trainer.opts.load import OptsLike
from trainer.speed.tuner import STEPS_BEFORE_TRIALS

PHASES = ("data", "forward", "backward", "sync", "update", "rest")

_FINDINGS = "profile.json"
#: Once the plan is settled, these pass untimed: workers may still be on trial.
_SETTLING_STEPS = 3


def profile_opts(opts: OptsLike, overrides: Sequence[str] = (), steps: int = 30) -> dict[str, Any]:
    """Trains as `run` would, with the plan of a run of that length, for `steps` timed steps.

    Times are medians, in milliseconds a step, on rank 0.
    """
    with tempfile.TemporaryDirectory(prefix="modmap-profile-") as scratch:
        quiet = [f"output.folder={scratch}/run", "output=summary", "output.best=null"]
        trainer = get_trainer(opts, [*overrides, *quiet])
        if not isinstance(trainer, BaseTrainer):
            raise OptsError("only an assembled trainer has steps that can be profiled")
        trainer.run(watchers=[_Profiler(Path(scratch, _FINDINGS), steps)])
        if not Path(scratch, _FINDINGS).exists():
            raise OptsError("the run must have at least three steps to be profiled")
        return json.loads(Path(scratch, _FINDINGS).read_bytes())


@dataclass
class _Profiler:
    """A watcher that reaches into the trainer: the loop itself should keep no such clocks."""

    file: Path
    steps: int
    _rows: list[dict[str, float]] = field(default_factory=list)
    _spent: dict[str, float] = field(default_factory=dict)
    _operations, _timed_from = 0, None

    def on_start(self, trainer: BaseTrainer) -> None:
        self._trainer, self._counting = trainer, ExitStack()
        trainer._feeds = {"train": trainer._feeds["train"]}  # Nothing is scored or saved.
        vars(trainer).update(checkpoint=lambda: None, export_model=lambda: None)
        for holder, name, phase in (
            (trainer._gradients, "outputs", "forward"),
            (trainer._gradients, "_backward", "backward"),
            (trainer._strategy, "sum_gradients", "sync"),
            (trainer._strategy, "share_buffers", "sync"),
            (trainer, "_update", "update"),
        ):
            setattr(holder, name, self._timed(getattr(holder, name), phase))
        self._counter = self._counting.enter_context(
            FlopCounterMode(None, display=False, custom_mapping=_cpu_attention())
        )
        end_step = trainer._tuner.end_step

        def uncounted(step: int) -> None:
            self._counting.close()  # A pass can't be traced under the counter.
            end_step(step)

        vars(trainer._tuner)["end_step"] = uncounted
        self._ended, self._waited = self._now(), 0.0

    def on_step(self, trainer: BaseTrainer) -> None:
        self._operations = self._operations or self._counter.get_total_flops()
        whole, waited = self._now() - self._ended, trainer.effort.seconds_waiting_for_data
        row, self._spent = {**self._spent, "data": waited - self._waited}, {}
        self._rows.append({**row, "rest": whole - sum(row.values()), "step": whole})
        if self._timed_from is None and trainer._tuner.is_settled:
            self._timed_from = max(trainer.step, STEPS_BEFORE_TRIALS) + _SETTLING_STEPS
        if self._timed_from is not None and trainer.step >= self._timed_from + self.steps:
            trainer.request_stop()
        self._ended, self._waited = self._now(), waited

    def on_close(self, trainer: BaseTrainer) -> None:
        self._counting.close()

    def on_end(self, trainer: BaseTrainer, result: Any) -> None:
        rows = self._rows[self._timed_from or 0 :] or self._rows[2:]
        if trainer.rank or not rows:
            return
        times = {k: 1000 * statistics.median(r.get(k, 0) for r in rows) for k in (*PHASES, "step")}
        memory, rate = _peak_bytes(trainer.device), self._operations / times["step"] * 1000
        findings = {
            "steps": len(rows),
            "milliseconds": times,
            "samples_per_second": trainer.global_batch_size / times["step"] * 1000,
            "peak_memory_bytes": memory,
            "operations_per_second": rate,
            "matrix_product_rate": self._matrix_product_rate(),
            "precision": trainer._precision,
            "plan": trainer._notes.techniques,
        }
        self.file.write_text(json.dumps(findings))

    def _timed(self, function: Callable[..., Any], phase: str) -> Callable[..., Any]:
        def timed(*arguments: Any, **keywords: Any) -> Any:
            began = self._now()
            returned = function(*arguments, **keywords)
            self._spent[phase] = self._spent.get(phase, 0) + self._now() - began
            return returned

        return timed

    def _matrix_product_rate(self) -> float:
        """The best of a second's products of large square matrices, in the run's precision."""
        trainer, times = self._trainer, list[float]()
        size = 8192 if trainer.device.type == "cuda" else 1024
        matrix = torch.rand(size, size, device=trainer.device)
        matrix = matrix.to(trainer.call_model(torch.mm, matrix[:1], matrix[:, :1]).dtype)
        while sum(times) < 1:
            began = self._now()
            matrix @ matrix
            times.append(self._now() - began)
        return 2 * size**3 / min(times)

    def _now(self) -> float:
        # Not within a graph's capture, nor its warm-up, which takes any wait for a fault.
        if self._trainer.device.type == "cuda" and not (
            torch.cuda.is_current_stream_capturing() or torch.cuda.get_sync_debug_mode()
        ):
            torch.cuda.synchronize()
        return time.perf_counter()


def _cpu_attention() -> dict[Any, Any]:
    """torch counts the products of attention only for a GPU's kernels."""

    def products(count: int, first: int) -> Callable[..., int]:
        def operations(*shapes: Any, **_: Any) -> int:
            query, key = shapes[first : first + 2]
            return 2 * count * query.numel() * key[-2]

        return operations

    forward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
    return {forward: products(2, 0), backward: products(4, 1)}


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak
