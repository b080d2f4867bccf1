"""The summary, and report.html with the curves, the mistakes or samples, and how it was run."""

from typing import Any

from module_maps.outputs._page import with_report
from trainer import BaseTrainer


def assembleAllOutputs(self: BaseTrainer) -> dict[str, Any]:
    return with_report(self, BaseTrainer.assembleAllOutputs(self))
