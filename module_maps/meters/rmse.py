"""The root of the mean squared error."""

from module_maps.meters._torchmetrics import OverNumbers


class RMSE(OverNumbers):
    def __init__(self) -> None:
        super().__init__("MeanSquaredError", squared=False)
