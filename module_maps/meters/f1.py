"""The harmonic mean of precision and recall."""

from module_maps.meters._torchmetrics import Average, OverClasses


class F1(OverClasses):
    def __init__(self, average: Average = "macro") -> None:
        super().__init__("F1Score", average=average)
        self.name = "f1" if average == "macro" else f"f1_{average}"
