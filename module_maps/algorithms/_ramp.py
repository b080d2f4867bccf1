"""How far a gradual change has come."""

from trainer import Algorithm, BaseTrainer, Length, Progress


class Ramp:
    """0 until `start`, 1 from `end` on, and a straight line between."""

    def __init__(
        self, algorithm: Algorithm, trainer: BaseTrainer, start: Length, end: Length
    ) -> None:
        progress = Progress(trainer.step, trainer)
        self._first, self._last = progress.in_steps(start), progress.in_steps(end)
        if self._last == 0 or self._last < self._first:
            raise algorithm.refusal(
                f"it would start at step {self._first} and end at step {self._last}"
            )

    def at(self, step: int) -> float:
        if step >= self._last:
            return 1.0
        return max(0, step - self._first) / max(1, self._last - self._first)
