"""The mean absolute error."""

from module_maps.meters._torchmetrics import OverNumbers


class MAE(OverNumbers):
    def __init__(self) -> None:
        super().__init__("MeanAbsoluteError")
