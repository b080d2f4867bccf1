"""Counts, with a row for each true class and a column for each predicted one."""

from module_maps.meters._torchmetrics import OverClasses


class ConfusionMatrix(OverClasses):
    def __init__(self) -> None:
        super().__init__("ConfusionMatrix")
