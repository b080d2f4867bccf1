"""The precision of the forward pass, and the loss scale that fp16 needs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_DTYPES = {"fp32": None, "bf16": torch.bfloat16, "fp16": torch.float16}


def resolve_precision(wanted: str, device: torch.device) -> str:
    if wanted != "mixed":
        return wanted
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    capabilities = torch.cpu.get_capabilities()
    return "bf16" if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16") else "fp32"


def in_precision(call: Callable[..., Any], precision: str, device: torch.device) -> Any:
    """`call`, made to run under autocast."""
    dtype = _DTYPES[precision]

    def cast(*arguments: Any, **keywords: Any) -> Any:
        # A new context each time: one that is entered within itself leaves autocast on for good.
        with torch.autocast(device.type, dtype):
            return call(*arguments, **keywords)

    return call if dtype is None else cast


def widened(tensor: Tensor) -> Tensor:
    """In fp32, if autocast has left it in half of that."""
    return tensor.float() if tensor.dtype in (torch.bfloat16, torch.float16) else tensor


class LossScale:
    """Halved on overflow and doubled after a calm stretch, as torch's GradScaler does.

    GradScaler itself would skip the step that overflowed, and with it that step's samples.
    """

    _CALM_STEPS, _LOWEST = 2000, 2.0**-14

    def __init__(self) -> None:
        self.value, self._calm = 2.0**16, 0

    def lower(self) -> bool:
        """Whether there was a lower scale left to try."""
        self.value, self._calm = self.value / 2, 0
        return self.value >= self._LOWEST

    def note_success(self) -> None:
        self._calm += 1
        if self._calm == self._CALM_STEPS:
            self.value, self._calm = self.value * 2, 0

    def state_dict(self) -> dict[str, Any]:
        return {"value": self.value, "calm": self._calm}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.value, self._calm = state["value"], state["calm"]
