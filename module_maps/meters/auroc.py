"""The area under the ROC curve, each class against the rest."""

from typing import Literal

from module_maps.meters._torchmetrics import OverClasses


class AUROC(OverClasses):
    def __init__(self, average: Literal["macro", "weighted", "none"] = "macro") -> None:
        super().__init__("AUROC", average=average)
        self.name = "auroc" if average == "macro" else f"auroc_{average}"
