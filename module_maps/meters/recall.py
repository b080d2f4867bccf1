"""Of the samples that have a class, the share that are given it."""

from module_maps.meters._torchmetrics import Average, OverClasses


class Recall(OverClasses):
    def __init__(self, average: Average = "macro") -> None:
        super().__init__("Recall", average=average)
        self.name = "recall" if average == "macro" else f"recall_{average}"
