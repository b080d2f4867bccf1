"""Of the samples given a class, the share that have it."""

from module_maps.meters._torchmetrics import Average, OverClasses


class Precision(OverClasses):
    def __init__(self, average: Average = "macro") -> None:
        super().__init__("Precision", average=average)
        self.name = "precision" if average == "macro" else f"precision_{average}"
