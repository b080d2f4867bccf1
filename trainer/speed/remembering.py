"""Keeps each chosen plan, so that a repeated run skips the trials and gives the same bits."""

import hashlib
import json
import os
import platform
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from pydantic import TypeAdapter
from torch import nn

from trainer.errors import CheckpointError
from trainer.speed.programs import has_compiler
from trainer.speed.trials import Candidate
from trainer.store.files import write_json

#: Raised when a change to the techniques makes the plans that were chosen before it stale.
_VERSION = 2


@dataclass(frozen=True)
class Verdict:
    #: None: the eager pass.
    candidate: Candidate | None
    reasons: dict[str, str]


def machine(device: torch.device) -> dict[str, Any]:
    """What timings and rounding depend on. Hosts that agree in it share their plans."""
    if device.type == "cuda":
        processor = torch.cuda.get_device_name(device)
    else:
        known = torch.cpu.get_capabilities()
        features = hashlib.sha256(repr(sorted(k for k in known if known[k] is True)).encode())
        processor = f"{platform.machine()} {known.get('cpu_name', '')} {features.hexdigest()[:8]}"
    facts = {"processor": processor.strip(), "threads": torch.get_num_threads()}
    return {
        **facts,
        "torch": str(torch.__version__),
        "compiler": has_compiler(),
        "techniques": _VERSION,
    }


def outline(model: nn.Module) -> list[Any]:
    weights = [(n, str(p.dtype), p.shape[:], p.requires_grad) for n, p in model.named_parameters()]
    return [*weights, *(type(module).__qualname__ for module in model.modules())]


def remembered(facts: Any) -> tuple[Verdict | None, Callable[[Verdict], Verdict]]:
    """The choice made under these facts, if any, and a function that keeps one.

    That gives the choice to use: of two runs that choose at once, the first to finish decides.
    """
    key = hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()
    file = _folder() / f"{key[:32]}.json"

    def keep(choice: Verdict) -> Verdict:
        # A home that can't be written to, or locked, costs only the trials again.
        with suppress(OSError, CheckpointError, NotImplementedError):
            file.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(file.parent / ".lock", timeout=10):
                if earlier := _read(file):
                    return earlier
                write_json(file, asdict(choice))
        return choice

    return _read(file), keep


def _read(file: Path) -> Verdict | None:
    try:
        return TypeAdapter(Verdict).validate_json(file.read_bytes())
    except (OSError, ValueError):
        return None


def _folder() -> Path:
    return Path(os.environ.get("MODMAP_CACHE") or Path(torch.hub.get_dir(), "modmap"), "plans")
