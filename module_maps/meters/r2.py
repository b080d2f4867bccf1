"""The share of the targets' variance that is explained, averaged over the outputs."""

from module_maps.meters._torchmetrics import OverNumbers


class R2(OverNumbers):
    def __init__(self) -> None:
        super().__init__("R2Score")
